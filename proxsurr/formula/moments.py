"""Read each arm's count, and the means and covariances of an index's terms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats
from proxsurr.core.rank import Collinearity
from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.labels import Level, as_level, sort_levels
from proxsurr.formula.treatment import MAX_LEVELS, Arms, control_first

_INTERCEPT = "Intercept"
_ROUNDING = 1e-3  # Of a correlation, since such figures are often copied with few digits.


class ArmMoments(NamedTuple):
    """The `counts` (arms,), `means` (arms, k) and sample `covariances` (arms, k, k)."""

    arms: Arms
    counts: Floats
    means: Floats
    covariances: Floats

    @classmethod
    def read(
        cls, given: Mapping[str, Any], terms: list[str], treatment: str, control: Any
    ) -> ArmMoments:
        """Read the options "counts", "means" and "covariances". An intercept needs no entry."""
        counts, means, covariances = (_by_arm(*option) for option in given.items())
        arms = Arms(treatment, _levels(counts, means, covariances, control), "")
        names = [name for name in terms if name != _INTERCEPT]
        varies = np.array([name != _INTERCEPT for name in terms])
        sizes = np.array([_count(counts[arm], arm) for arm in arms.levels], dtype=float)
        first = np.ones((len(sizes), len(terms)))
        second = np.zeros((len(sizes), len(terms), len(terms)))
        for number, arm in enumerate(arms.levels):
            first[number, varies] = _numbers(means[arm], names, 1, f"means[{arm!r}]")
            where = f"covariances[{arm!r}]"
            second[number][np.ix_(varies, varies)] = _covariance(covariances[arm], names, where)
        _check_one_order([*means.values(), *covariances.values()], names)
        return cls(arms, sizes, first, second)

    def check_holds(self, collinearity: Collinearity, terms: list[str]) -> None:
        """Refuse moments in which a term varies that the bridge omitted as collinear."""
        relations, variances = collinearity.relations, np.einsum("akk->ak", self.covariances)
        squares = (self.means @ relations) ** 2 + np.sum(
            self.covariances @ relations * relations, 1
        )
        broken = (squares > 1e-6 * (self.means**2 + variances) @ relations**2).any(axis=0)
        if broken.any():
            raise ProxsurrError(
                f"{listing(np.array(terms)[~collinearity.kept][broken].tolist())} is constant or "
                "collinear with other terms in the observational sample but not in these moments, "
                "so the effect is not identified."
            )


def _by_arm(option: str, given: Any) -> dict[Level, Any]:
    if isinstance(given, pd.DataFrame):  # As groupby's mean() and cov() give them.
        given = {arm: given.loc[arm] for arm in given.index.unique(0)}
    if not isinstance(given, Mapping | pd.Series):
        raise ProxsurrError(
            f"{option} must map each arm to its figures, and is a {type(given).__name__}."
        )
    entries = [
        (arm, value) for arm, value in given.items() if not pd.isna(arm)
    ]  # As rows would be.
    found = {as_level(arm): value for arm, value in entries}
    if len(found) < len(entries):
        raise ProxsurrError(f"{option} names an arm twice. Give the figures of one experiment.")
    return found


def _levels(
    counts: dict[Level, Any], means: dict[Level, Any], covariances: dict[Level, Any], control: Any
) -> tuple[Level, ...]:
    if not set(counts) == set(means) == set(covariances) or not 1 < len(counts) <= MAX_LEVELS:
        raise ProxsurrError(
            f"counts, means and covariances must have the same 2 to {MAX_LEVELS} arms, but have "
            f"{'; '.join(listing(own) for own in (counts, means, covariances))}."
        )
    return control_first(sort_levels(counts), control, "The option counts")


def _check_one_order(figures: list[Any], names: list[str]) -> None:
    """Refuse figures without labels beside some whose labels are not in the terms' order."""
    labelled = [own for own in figures if isinstance(own, Mapping | pd.Series | pd.DataFrame)]
    for own in labelled if len(labelled) < len(figures) else []:
        order = [name for name in own.keys() if name in names]  # noqa: SIM118
        if order != names and sorted(order) == sorted(names):
            raise ProxsurrError(
                f"Some figures are labelled in the order {listing(order, 8)}, and those without "
                f"labels would be read in the order {listing(names, 8)}. Label them all, or put "
                "them all in that order."
            )


def _count(given: Any, arm: Level) -> float:
    count = _floats(given, f"counts[{arm!r}]")
    if count.ndim or count % 1 or count < 2:
        raise ProxsurrError(
            f"counts[{arm!r}] must be a whole number of rows, at least two, not {given!r}."
        )
    return float(count)


def _numbers(given: Any, names: list[str], dimensions: int, where: str) -> Floats:
    """Take figures by the terms' names, or in their order if they have no labels."""
    if isinstance(given, Mapping):
        given = pd.Series(given) if dimensions == 1 else pd.DataFrame(given)
    if isinstance(given, pd.Series | pd.DataFrame):
        for labels in given.axes:
            if lacking := [name for name in names if list(labels).count(name) != 1]:
                raise ProxsurrError(
                    f"{where} needs one entry for {listing(lacking)}. The index's terms are "
                    f"{listing(names, 8)}."
                )
        given = given.loc[names] if given.ndim == 1 else given.loc[names, names]
    values = _floats(given, where)
    if values.shape != (len(names),) * dimensions and not values.size == len(names) == 1:
        raise ProxsurrError(
            f"{where} must be {' by '.join([str(len(names))] * dimensions)} numbers, for the "
            f"index's terms {listing(names, 8)}."
        )
    return values.reshape((len(names),) * dimensions)


def _floats(given: Any, where: str) -> Floats:
    try:
        values = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if not np.isfinite(values).all():
        raise ProxsurrError(f"{where} must hold numbers, with none missing.")
    return values


def _covariance(given: Any, names: list[str], where: str) -> Floats:
    matrix = _numbers(given, names, 2, where)
    spread = np.sqrt(np.abs(np.diag(matrix))) + 1e-150
    correlations = matrix / spread / spread[:, None]
    symmetric = np.abs(correlations - correlations.T).max() <= _ROUNDING
    if not symmetric or np.linalg.eigvalsh(correlations)[0] < -_ROUNDING * len(names):
        raise ProxsurrError(
            f"{where} is not a covariance matrix: it is not symmetric, or implies a negative "
            "variance. Compute every entry on the same rows, those that have all the terms."
        )
    return (matrix + matrix.T) / 2
