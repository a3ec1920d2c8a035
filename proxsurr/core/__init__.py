"""Arrays only: rows, least squares, stages, their variance, and tests."""
