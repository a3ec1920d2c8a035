"""The rows from which an experiment is planned."""

from typing import Any

import pandas as pd

from proxsurr.errors import ProxsurrError, listing
from proxsurr.formula.design import Design, lay_out
from proxsurr.formula.experiment import Experiment, outcome_design
from proxsurr.formula.expressions import column_expression
from proxsurr.formula.frames import Frame
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.roles import BridgeTerms, own_columns, parse_effect
from proxsurr.formula.sample import Input
from proxsurr.formula.terms import Part, learn
from proxsurr.formula.treatment import Arms


def pilot_design(
    data: Input,
    terms: BridgeTerms,
    covariates: str | None,
    treatment: str | None,
    control: Any,
    arm: Any,
) -> tuple[Design, int | None]:
    """Lay out the index, the "covariates" and any arms, and give the planned arm's position."""
    namespace = Namespace([data.frame])
    part = Part() if covariates is None else Part.parse(covariates, "covariates", namespace)
    if misplaced := [c for c in own_columns(terms.outcome, terms.shared) if c in part.columns]:
        raise ProxsurrError(
            f"covariates={covariates!r} contains the outcome {listing(misplaced)}. List only "
            "pre-treatment terms."
        )
    if treatment is None:
        if control is not None or arm is not None:
            raise ProxsurrError("control= and arm= need the pilot's column of arms, as treatment=.")
        sample = data.read([*terms.index_columns, *part.columns])
        # As the "effect", they also give the rows their strata.
        parts = dict.fromkeys(["covariates", "effect"], learn(sample, [part])[0])
        return lay_out(sample, terms.index_parts | parts), None
    effect = parse_effect(None, treatment, control, "regression", "raise", terms, namespace)
    adjusted = Part(tuple(dict.fromkeys(effect.part.terms + part.terms)))
    experiment = Experiment.read(data, terms, effect._replace(part=adjusted))
    return experiment.design(covariates=experiment.covariates), experiment.arms.treated(arm)


def drawn_design(
    drawn: pd.DataFrame, outcome: str, treatment: str, covariates: list[str], counts: str
) -> Design:
    """Lay out the effect regression of a simulated experiment, whose outcome is a column."""
    seen, *terms = ((column_expression(name),) for name in (outcome, treatment, *covariates))
    sample = Input(Frame(drawn, "planned"), freq_weights=counts).read(drawn.columns)
    (learned,) = learn(sample, [Part((seen,))])
    arms = Arms.read(sample, treatment, None)
    return outcome_design(sample, arms, Part(((), *terms)), learned)
