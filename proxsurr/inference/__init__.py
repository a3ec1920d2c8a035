"""What every estimator returns: estimates, tests and confidence sets."""
