"""What cross-fitting learns on training rows: folds, propensities, regressions and bridges."""
