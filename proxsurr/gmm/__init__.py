"""From numeric blocks to estimates and their sandwich covariance, through linearmodels."""
