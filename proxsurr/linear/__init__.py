"""The joint GMM estimator, its weak-proxy set, diagnostics and sensitivity analysis."""
