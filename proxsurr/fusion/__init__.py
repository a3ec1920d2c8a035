"""Estimators for samples that have both the treatment and the outcome."""
