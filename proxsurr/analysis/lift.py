"""Effects as shares of their control means."""

from collections.abc import Sequence

import numpy as np

from proxsurr.core.inference import Inference
from proxsurr.core.ratios import ratios
from proxsurr.core.variance import Variance
from proxsurr.estimators.measured import without_controls


def lifts(both: Inference, arms: Sequence[int], variance: Variance) -> Inference:
    """Divide the effects by the control mean, in groups of so many arms, each control first.

    The interval is Fieller's, unless the fit asked for Wald's by a conventional option.
    """
    counts = np.array(arms)
    order = np.r_[np.cumsum(counts) - counts, without_controls(arms)]
    fieller = bool(both.tests) or (variance.corrected and variance.weak_robust)
    return ratios(both.take(order), np.arange(len(counts)).repeat(counts - 1), fieller)
