"""statsmodels' results of `t_test` and `wald_test`, with our p-values and intervals.

Import it where it is used, since statsmodels loads slowly.
"""

import numpy as np
from statsmodels.stats.contrast import ContrastResults

from proxsurr.core.arrays import Floats
from proxsurr.core.estimate import Wald, hotelling_f
from proxsurr.core.inference import Inference


class Contrasts(ContrastResults):
    """Restrictions tested one by one, each with its own degrees of freedom."""

    def __init__(self, inference: Inference, null: Floats) -> None:
        self._inference, estimate = inference, inference.estimate
        statistic = (estimate.values - null) / estimate.errors
        common = {"effect": estimate.values, "sd": estimate.errors, "df_denom": estimate.dfs.min()}
        if np.isfinite(estimate.dfs.min()):
            super().__init__(t=statistic, **common)
        else:
            super().__init__(statistic=statistic, distribution="norm", **common)
        pvalues = [inference.pvalues_at(which, value) for which, value in enumerate(null[:, None])]
        self.pvalue = np.squeeze(pvalues)

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Give each restriction's interval at level ``1 - alpha``."""
        table = self._inference.table(alpha)
        return np.column_stack([table["ci_lower"], table["ci_upper"]])


def joint_test(test: Wald, df: float, scalar: bool) -> ContrastResults:
    """Present a joint test as chi-squared or, with finite degrees of freedom, as Hotelling's F."""
    value, rank, pvalue = test
    statistic = value if scalar else np.array([[value]])
    if np.isfinite(df):
        scaled, left = hotelling_f(statistic, rank, df)
        found = ContrastResults(F=float(scaled) if scalar else scaled, df_num=rank, df_denom=left)
    else:
        found = ContrastResults(
            statistic=statistic, distribution="chi2", dist_args=(rank,), df_denom=rank
        )
    found.pvalue = np.float64(pvalue)
    return found
