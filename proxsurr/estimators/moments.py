"""The bridge's moment equations: which columns count, and whether they identify it."""

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.cached import cached_property
from proxsurr.core.family import GAUSSIAN, working_rows
from proxsurr.core.rank import check_varies, find_collinear
from proxsurr.core.regression import LinearIV
from proxsurr.core.rows import Rows, triangle
from proxsurr.core.stage import Stage, each
from proxsurr.errors import ProxsurrError, counted, listing
from proxsurr.formula.design import Design

_COPY_BELOW = 1e-5  # Of a proxy's own spread. A copy kept in single precision differs by less.


class BridgeMoments:
    """The equations on a design's "outcome", "shared", "proxies" and "instruments".

    `shared`, `proxies` and `instruments` are the positions left once collinear ones are omitted.
    `expansion` (terms, kept terms) gives each omitted term a zero. For a nonlinear `family`, the
    `rows` are the working rows at the solution.
    """

    def __init__(self, design: Design, family: str = GAUSSIAN) -> None:
        self.design = design = design.within
        self.rows, self.family = design.rows, family
        rows, shared, instruments = design.rows, design["shared"], design["instruments"]
        self.outcome = design.combination("outcome")
        self.collinearity = find_collinear(rows, design["shared", "proxies"])
        kept, proxies_kept = np.split(self.collinearity.kept, [len(shared)])
        self.shared, self.proxies = shared[kept], design["proxies"][proxies_kept]
        if len(instruments):
            usable = find_collinear(rows, design["shared", "instruments"]).kept[len(shared) :]
            instruments = instruments[usable]
        self.instruments = instruments
        check_varies(rows, design["outcome"])
        self._check_identified()
        self.expansion = np.eye(len(self.collinearity.kept))[:, self.collinearity.kept]
        self.exogenous = rows.combination(np.r_[self.shared, self.instruments])
        terms = rows.combination(np.r_[self.shared, self.proxies])
        self.solver = LinearIV(rows, terms, self.exogenous)
        if family != GAUSSIAN:
            self.rows = working_rows(rows, family, terms, self.exogenous, design["outcome"])
            self.solver = LinearIV(self.rows, terms, self.exogenous)

    @cached_property
    def regression(self) -> LinearIV:
        """Least squares on the shared terms and the instruments."""
        return LinearIV(self.rows, self.exogenous)

    @cached_property
    def instrument_axes(self) -> Floats:
        """Orthonormal axes (L, m) for what the instruments add, in the `regression`'s basis.

        The default's scales and floors go axis by axis. These are the nearest to the standardised
        instruments themselves (Lowdin's), and so do not depend on their order.
        """
        count = len(self.shared)
        added = self.regression.projection(self.exogenous[:, count:])[count:]
        left, _, right = np.linalg.svd(added / np.linalg.norm(added, axis=0))
        return np.hstack([np.zeros((len(added), count)), (left @ right).T])

    @property
    def explained(self) -> Floats:
        """What the reduced form explains: the outcome, and then each proxy."""
        return np.hstack([self.outcome, self.rows.combination(self.proxies)])

    def expanded(self, coefficients: Stage) -> Stage:
        """Give each outcome's coefficients a zero for every omitted term."""
        outcomes = len(coefficients.values) // self.expansion.shape[1]
        return coefficients.combine(each(outcomes, self.expansion))

    def _check_identified(self) -> None:
        rows = self.rows
        for role, given, left in (
            ("proxy", self.design["proxies"], self.proxies),
            ("instrument", self.design["instruments"], self.instruments),
        ):
            if len(given) and not len(left):
                raise ProxsurrError(
                    f"In {rows.label}, the {role} {listing(rows.named(given))} is constant or "
                    f"collinear with the surrogates and covariates, so the effect is not "
                    f"identified. Use a {role} column with variation of its own."
                )
        if len(self.instruments) < len(self.proxies):
            raise ProxsurrError(
                f"There are too few instruments: {counted(len(self.instruments), 'usable column')} "
                f"({listing(rows.named(self.instruments))}) in {rows.label} for "
                f"{counted(len(self.proxies), 'proxy column')} "
                f"({listing(rows.named(self.proxies))}). Add instruments or drop proxies."
            )
        if len(self.proxies):
            _check_not_copied(rows, self.shared, self.instruments, self.proxies)


def _check_not_copied(
    rows: Rows, shared: Positions, instruments: Positions, proxies: Positions
) -> None:
    """Refuse a proxy that the instruments, shared terms and earlier proxies reproduce."""
    upper = triangle([rows.factor[:, np.r_[shared, instruments, proxies]]])
    beyond_shared = upper[len(shared) :, -len(proxies) :]
    own = np.abs(np.diag(triangle([beyond_shared])))
    left = np.abs(np.diag(beyond_shared[len(instruments) :]))
    if copied := rows.named(proxies[left <= _COPY_BELOW * own]):
        raise ProxsurrError(
            f"In {rows.label}, the proxy {copied[0]!r} is an exact function of the instruments "
            f"({listing(rows.named(instruments))}) and the bridge's other terms, so it would be "
            "its own instrument and the confounding would stay. Use instruments that measure the "
            "confounder separately from the proxies."
        )
