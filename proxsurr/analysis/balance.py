"""How the arms compare on pre-treatment columns."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from proxsurr.core.arrays import ratio
from proxsurr.core.blocks import CONSTANT
from proxsurr.core.estimate import Wald
from proxsurr.core.inference import Inference
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.effect import EffectRegression
from proxsurr.formula.absorb import FEW_LEVELS
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.terms import Part, Terms, learn

_INTERCEPT: tuple[tuple[()]] = ((),)


class Balance(NamedTuple):
    """A row for each column and treated arm, the joint test, and the `strata` adjusted for."""

    table: pd.DataFrame
    joint: Wald
    strata: list[str]


def covariate_balance(
    experiment: Experiment, covariates: Part | None, variance: Variance, alpha: float
) -> Balance:
    """Regress each covariate on the arms within the strata, on the rows used that have it.

    By default the covariates are the effect regression's others, and the proxies.
    """
    own = experiment.covariates.terms
    strata = [term for term in own if math.prod(len(f.levels or ()) for f in term) > FEW_LEVELS]
    arms = experiment.arms.indicators.terms
    experiment = replace(experiment, effect=Terms((*_INTERCEPT, *arms, *strata)))
    names = [
        *experiment.sample.source.absorb,
        *(":".join(f.columns[0] for f in term) for term in strata),
    ]
    if covariates is None:
        # With the treatment in the bridge, the proxies are later surrogates.
        bridge = experiment.bridge
        proxies = () if experiment.arms.column in bridge.columns else bridge.proxies.terms
        nested = [term for term in own if any(set(term) <= set(whole) for whole in strata)]
        terms = [term for term in (*own, *proxies) if term and term not in nested]
        if not terms:
            raise ProxsurrError(
                "The model has no covariate in effect=, beyond any strata, and no proxy. Name some "
                'pre-treatment columns, as in balance_table("age + female").'
            )
        return Balance(
            *_compare(experiment, Terms(tuple(terms), _INTERCEPT), variance, alpha), names
        )

    def on_own_rows(part: Part) -> tuple[pd.DataFrame, Wald]:
        rows = experiment.reread(part.columns)
        rows.check_replicated()
        return _compare(
            rows, Terms(learn(rows.sample, [part])[0].terms, _INTERCEPT), variance, alpha
        )

    table = pd.concat([on_own_rows(Part((term,)))[0] for term in covariates.terms])
    try:
        return Balance(table, on_own_rows(covariates)[1], names)
    except ProxsurrError:  # Too few rows have all of them.
        return Balance(table, Wald(), names)


def _compare(
    experiment: Experiment, terms: Terms, variance: Variance, alpha: float
) -> tuple[pd.DataFrame, Wald]:
    design = experiment.design(outcome=terms)
    regression = EffectRegression(design, "regression")
    rows, columns = design.rows, design["outcome"]
    outcomes = regression.design.combination("outcome")
    gaps = variance.estimate(regression.effects(regression.of_outcomes(outcomes)))
    gaps = gaps.without_errors(regression.solver.fits_exactly(outcomes).repeat(regression.arms - 1))
    treated = rows.cross_product[design["arms"]]
    sums = np.vstack([rows.cross_product[CONSTANT] - treated.sum(axis=0), treated])
    means = sums[:, columns] / sums[:, [CONSTANT]]
    found, count = pd.DataFrame(Inference(gaps).table(alpha)), regression.arms - 1
    described = {
        "covariate": np.repeat(terms.names, count),
        "term": np.tile(experiment.arms.names, len(columns)),
        "rows": rows.nobs,
        "control_mean": means[0].repeat(count),
        "arm_mean": means[1:].T.ravel(),
        "std_diff": ratio(gaps.values, rows.deviations[columns].repeat(count), np.nan),
    }
    found = found.drop(columns="tvalue").rename(columns={"estimate": "difference"})
    tested = np.flatnonzero(gaps.errors > 0)
    joint = Inference(gaps.take(tested)).wald() if len(tested) else Wald()
    return pd.concat([pd.DataFrame(described), found], axis=1), joint
