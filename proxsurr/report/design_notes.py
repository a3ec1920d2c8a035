"""What summaries say of the other layouts of the data, and of bounded outcomes."""

import numpy as np

from proxsurr.core.family import GAUSSIAN, NONLINEAR
from proxsurr.errors import counted
from proxsurr.estimators.index_effects import IndexEffects
from proxsurr.estimators.linear import LinearFit
from proxsurr.estimators.reduced_form import WEAK_F
from proxsurr.nuisance.fitted_response import FittedResponse
from proxsurr.nuisance.response import Response

UNBOUNDED_NONLINEAR = (
    f"A nonlinear bridge has no finite interval where the first-stage F is under {WEAK_F} or "
    "missing. The linear bridge's interval survives weak proxies."
)


def design_name(proximal: bool) -> str:
    """Name the design in which both samples have the treatment."""
    return "Persistent confounding" if proximal else "Selection correction"


def layout_roles(fit: IndexEffects) -> dict[str, str]:
    """Give the summary's lines on a bridge that has the treatment, or is not linear."""
    roles = {}
    if fit.treatment_in_bridge and fit.proximal:
        roles["Design"] = "The treatment in both samples (Imbens et al.)"
        roles["Assumes"] = (
            "Given the treatment, surrogates, covariates and confounder, the instruments say "
            "nothing of the proxies and the outcome."
        )
    elif fit.treatment_in_bridge:
        roles["Design"] = "The treatment in both samples (Athey et al.)"
        roles["Assumes"] = (
            "Whatever confounds the treatment and the outcome in the observational sample works "
            "through the surrogates' unobservables."
        )
    if (family := fit.bridge.family) != GAUSSIAN:
        roles["Family"] = f"{family}, with a {NONLINEAR[family].link_name} link"
    return roles


def link_notes(family: str) -> list[str]:
    """Say that a nonlinear bridge's diagnostic is not by least squares, whatever its labels."""
    if family == GAUSSIAN:
        return []
    return [f'These are on the {NONLINEAR[family].link_name} scale, and "OLS" has no proxies.']


def range_notes(fit: IndexEffects, outside: int) -> list[str]:
    """Say that in so many rows a linear index is `outside` a bounded outcome's range."""
    if not outside:
        return []
    high, rows = fit.bridge.outcome_range[1], fit.given.rows
    where = "below 0" if np.isinf(high) else f"outside 0 to {high:g}"
    family = "poisson" if np.isinf(high) else "binomial"
    share = ", on the outcome as a share," if high == 100 else ""
    return [
        f"The index is {where}, where the outcome never is, in {outside:,} of "
        f'{counted(rows.nobs, "experimental row")}. family="{family}"{share} keeps it in range.'
    ]


def seen_outcome_notes(fit: LinearFit) -> list[str]:
    """Point out an outcome that the experiment has, and the estimate does not use."""
    if not set(fit.index.terms.outcome.columns) <= set(fit.experiment.sample.frame.columns):
        return []
    return ["The estimate uses no outcome of the experiment. with_outcomes() does."]


def response_roles(response: FittedResponse, options: Response, default: str) -> dict[str, str]:
    """Give the summary's lines on the rows that have the outcome, unless all do."""
    if response.seen.all():
        return {}
    low, high = response.chances.min(), response.chances.max()
    if response.added:
        default += f", with each arm's own {' and '.join(response.added)}"
    return {
        "Outcome seen": f"in {response.seen.sum():,} of {counted(len(response.seen))}",
        "Chance of that": f"{options.description(default)}, from {low:.3f} to {high:.3f}",
    }
