"""Coefficients that were fitted on centred terms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from proxsurr.api.estimates import Estimates, Heading
from proxsurr.core.arrays import Floats
from proxsurr.core.inference import Inference

if TYPE_CHECKING:
    from statsmodels.stats.contrast import ContrastResults


class Uncentred(Estimates):
    """The coefficients of the terms as they were written: `centring` (k, k) @ the centred ones."""

    def __init__(
        self, heading: Heading, names: Sequence[str], centred: Inference, centring: Floats
    ) -> None:
        super().__init__(heading, names, centred.combine(centring))
        self._centred, self._centring = Estimates(heading, names, centred), centring

    def wald_test(self, r_matrix: Any, scalar: bool = True) -> ContrastResults:
        """Test linear restrictions jointly; see `Estimates.wald_test`.

        Restrictions that fix all of a function's coefficients are tested on its centred terms. With
        a year and its square, the covariance of the terms as written is nearly singular.
        """
        matrix, null, _ = self._restrict(r_matrix)
        used = matrix.any(axis=0)
        fixes_all = len(matrix) == used.sum() == np.linalg.matrix_rank(matrix)
        if not fixes_all or self._centring[np.ix_(used, ~used)].any():
            return super().wald_test(r_matrix, scalar)
        written = np.linalg.solve(matrix[:, used], null)
        centred = np.linalg.solve(self._centring[np.ix_(used, used)], written)
        return self._centred.wald_test((np.eye(len(self._names))[used], centred), scalar)
