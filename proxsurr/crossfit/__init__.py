"""Folds, nuisance learners, bridges and the scores of the cross-fitted estimators."""
