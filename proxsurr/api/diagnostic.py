"""The results of the IV diagnostic."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from proxsurr.api.estimates import Estimates, Heading, stacked_frames
from proxsurr.core.estimate import Estimate
from proxsurr.formula.treatment import Arms
from proxsurr.report.sections import DIAGNOSTIC_NOTE, coefficient_table
from proxsurr.report.table import Displayed, Table

if TYPE_CHECKING:
    from proxsurr.report.summary import Summary


class IVDiagnostic(Displayed):
    """The treatment's coefficient in regressions of the outcome on the surrogates and covariates.

    If the surrogates carry the whole effect and nothing is confounded, the OLS coefficient is
    zero. If the proxies remove the confounding, the IV coefficient is.

    Attributes
    ----------
    nobs : int
        The rows that had the outcome and the instruments.
    """

    def __init__(self, outcome: str, arms: Arms, fits: Mapping[str, Estimate], nobs: int) -> None:
        self.nobs, self._outcome = nobs, outcome
        self._fits = {
            name: Estimates(Heading(name, outcome, [nobs], arms), arms.names, fit)
            for name, fit in fits.items()
        }

    @property
    def fits(self) -> dict[str, Estimates]:
        """The "OLS" and "IV" coefficients, as results of their own."""
        return dict(self._fits)

    @property
    def table(self) -> pd.DataFrame:
        """Rows "OLS" and "IV", with 95% intervals. Several arms add an index level."""
        return self.summary_frame()

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give `table` with intervals at level ``1 - alpha``."""
        return stacked_frames(self._fits, alpha)

    def section(self, alpha: float = 0.05) -> Table:
        """Give the table that summaries print."""
        title = f"IV diagnostic: coefficient on the treatment ({self.nobs:,} rows)"
        frame = self.summary_frame(alpha)
        return coefficient_table(title, self._outcome, frame, alpha, True, [DIAGNOSTIC_NOTE])

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise the diagnostic, with intervals at level ``1 - alpha``."""
        from proxsurr.report.summary import Summary

        return Summary([self.section(alpha)])
