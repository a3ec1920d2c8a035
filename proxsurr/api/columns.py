"""One result as `compare` and `plot_estimates` read it, whichever package fitted it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from proxsurr.api.checks import IVDiagnostic
from proxsurr.api.estimates import Estimates
from proxsurr.api.outcomes import MultipleOutcomeResults
from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.absorb import FEW_LEVELS
from proxsurr.formula.treatment import Arms
from proxsurr.report.dummies import term_of
from proxsurr.report.footer import CLUSTERS, CONTROL_MEAN, ROWS, Control
from proxsurr.report.mathematics import as_label, joined
from proxsurr.report.options import checked_labels, listed

FIGURES = ["estimate", "se", "pvalue", "ci_lower", "ci_upper"]


class OwnColumn:
    """A result of this package."""

    def __init__(self, fit: Estimates) -> None:
        self.fit, self.arms, self.controls = fit, fit.arms, fit.controls
        self.terms, self.outcome = list(fit.params.index), str(fit.model.endog_names)

    def figures(self, terms: Sequence[str], alpha: float) -> pd.DataFrame:
        """Give the `FIGURES` of some terms."""
        return self.fit.summary_frame(alpha, terms)[FIGURES]

    def statistics(self, arms: Arms | None) -> dict[str, float]:
        """Give the figures for the foot of a table about some `arms`."""
        return self.fit.statistics


class StatsmodelsColumn:
    """A result of statsmodels, or one with its attributes."""

    arms = None

    def __init__(self, fit: Any) -> None:
        named = isinstance(fit.params, pd.Series)
        self.fit, self.outcome = fit, str(fit.model.endog_names)
        self.terms = list(fit.params.index if named else fit.model.exog_names)
        # Without a formula, nothing tells dummies from other columns.
        self.controls = _dummy_controls(self.terms) if hasattr(fit.model, "formula") else None

    def figures(self, terms: Sequence[str], alpha: float) -> pd.DataFrame:
        """Give the `FIGURES` of some terms."""
        fit = self.fit
        values = np.column_stack([fit.params, fit.bse, fit.pvalues, fit.conf_int(alpha)])
        return pd.DataFrame(values, self.terms, FIGURES).loc[terms]

    def statistics(self, arms: Arms | None) -> dict[str, float]:
        """Give the figures for the foot of a table about some `arms`."""
        model = self.fit.model
        found: dict[str, float] = {ROWS[0]: int(self.fit.nobs)}
        if getattr(self.fit, "cov_type", None) == "cluster":
            groups = np.asarray(self.fit.cov_kwds["groups"]).squeeze()
            found |= {CLUSTERS[0]: len(pd.unique(groups))} if groups.ndim == 1 else {}
        frame = getattr(getattr(model, "data", None), "frame", None)
        if not isinstance(frame, pd.DataFrame) or np.ndim(model.endog) != 1:
            return found
        used = np.delete(np.arange(len(frame)), getattr(model.data, "missing_row_idx", []))
        weights = _given_weights(model)
        return found | _control_mean(frame.iloc[used], model.endog, weights, arms)


class PyfixestColumn:
    """A result of pyfixest, which documents its attributes with a leading underscore."""

    arms = None

    def __init__(self, fit: Any) -> None:
        self.fit, self._attributes = fit, vars(fit)
        self.terms, self.outcome = list(fit.coef().index), str(self._attributes["_depvar"])
        absorbed = (self._attributes["_fixef"] or "").split("+")
        self.controls = [Control(name.strip(), "") for name in absorbed if name]
        self.controls += _dummy_controls(self.terms)

    def figures(self, terms: Sequence[str], alpha: float) -> pd.DataFrame:
        """Give the `FIGURES` of some terms."""
        fit = self.fit
        values = np.column_stack([fit.coef(), fit.se(), fit.pvalue(), fit.confint(alpha)])
        return pd.DataFrame(values, self.terms, FIGURES).loc[terms]

    def statistics(self, arms: Arms | None) -> dict[str, float]:
        """Give the figures for the foot of a table about some `arms`."""
        fit = self._attributes
        found: dict[str, float] = {ROWS[0]: int(fit["_N"])}
        if fit["_is_clustered"] and len(fit["_clustervar"]) == 1:
            found[CLUSTERS[0]] = int(fit["_G"][0])
        frame = fit.get("_data")  # A lean fit has none.
        if not isinstance(frame, pd.DataFrame) or self.outcome not in frame:
            return found
        weights = frame[fit["_weights_name"]] if fit["_weights_name"] else 1.0
        return found | _control_mean(frame, frame[self.outcome], weights, arms)


Column = OwnColumn | StatsmodelsColumn | PyfixestColumn


def read_panels(results: Any, labels: Any) -> dict[str | None, dict[str, Column]]:
    """Give each panel's columns by title. Results without panels come under None."""
    labels = checked_labels(labels)
    parts = list(results.values()) if isinstance(results, Mapping) else []
    if parts and all(is_list_like(part) for part in parts):
        return {as_label(title): _read_panel(part, labels) for title, part in results.items()}
    return {None: _read_panel(results, labels)}


def _read_panel(results: Any, labels: Mapping[str, str]) -> dict[str, Column]:
    """Give each result a title, and each part of one that has several."""
    if not isinstance(results, Mapping):
        fits = listed(results)
        results = {f"({number})": fit for number, fit in enumerate(fits, 1)}
        if len(fits) == 1 and isinstance(fits[0], MultipleOutcomeResults):
            results = _parts(fits[0], labels)
    named: dict[str, Any] = {}
    for name, fit in results.items():
        titled = {joined(name, " ", part): each for part, each in _parts(fit, labels).items()}
        titled = titled or {as_label(name): fit}
        if twice := named.keys() & titled.keys():
            raise ProxsurrError(f"Two results have the title {listing(twice)}. Give each its own.")
        named |= titled
    if not named:
        raise ProxsurrError("There are no results to show.")
    return {name: _read_column(name, fit) for name, fit in named.items()}


def _parts(fit: Any, labels: Mapping[str, str]) -> Mapping[str, Any]:
    """Give the results within several outcomes, an IV diagnostic or pyfixest's multiple fits."""
    if not isinstance(fit, MultipleOutcomeResults):
        return fit.fits if isinstance(fit, IVDiagnostic) else getattr(fit, "all_fitted_models", {})
    parts = {labels.get(name, name): fit.outcome(name) for name in fit.outcomes}
    if len(parts) < len(fit.outcomes):
        raise ProxsurrError(f"Give each of the outcomes {listing(fit.outcomes)} its own label.")
    return parts


def _read_column(name: str, fit: Any) -> Column:
    if isinstance(fit, Estimates):
        return OwnColumn(fit)
    if all(hasattr(fit, method) for method in ("coef", "se", "pvalue", "confint", "fixef")):
        return PyfixestColumn(fit)
    if lacking := [a for a in ("params", "bse", "pvalues", "conf_int") if not hasattr(fit, a)]:
        raise ProxsurrError(
            f"{name!r} is a {type(fit).__name__}, which has no {listing(lacking)}. Pass fitted "
            "results of proxsurr, statsmodels or pyfixest."
        )
    return StatsmodelsColumn(fit)


def _given_weights(model: Any) -> Any:
    """Give the user's weights. A GLM's or a robust model's `weights` are its last iteration's."""
    from statsmodels.regression.linear_model import WLS

    if isinstance(model, WLS):
        return model.weights
    return getattr(model, "var_weights", 1.0) * getattr(model, "freq_weights", 1.0)


def _dummy_controls(names: Sequence[str]) -> list[Control]:
    """Find the categorical main effects by their columns' names, such as "C(site)[T.4]"."""
    terms = [term_of(name) for name in map(str, names) if name.endswith("]")]
    controls = []
    for term in dict.fromkeys(terms):
        # Any other call, such as a spline, gives numbers.
        if found := re.fullmatch(
            r"""C\((?:Q\(['"])?([\w .]+?)(?:['"]\))?(?:,[^:]*)?\)|(\w+)""", term
        ):
            controls.append(Control(found[1] or found[2], "", terms.count(term) >= FEW_LEVELS))
    return controls


def _control_mean(
    frame: pd.DataFrame, outcome: Any, weights: Any, arms: Arms | None
) -> dict[str, float]:
    """Average the outcome over the control's rows, if the frame of the rows used has any."""
    if arms is None or arms.column not in frame or len(frame) != len(outcome):
        return {}
    control = (frame[arms.column] == arms.levels[0]).to_numpy(dtype=bool, na_value=False)
    shares = control * np.asarray(weights)
    return {CONTROL_MEAN: float(np.average(outcome, weights=shares))} if shares.any() else {}
