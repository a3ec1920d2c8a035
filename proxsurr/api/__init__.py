"""What users call: models, their results, plots and index files."""
