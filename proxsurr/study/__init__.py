"""Study designs that run an estimator many times."""
