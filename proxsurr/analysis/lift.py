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
    found = ratios(both.take(order), np.arange(len(counts)).repeat(counts - 1), fieller)
    # Beside the control mean, Fieller's test does not see that the effect is a product.
    return found.beside_product(both.take(without_controls(arms)))
