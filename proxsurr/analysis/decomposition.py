"""Split the effect by the bridge's terms: each one's coefficient times the effect on it."""

from functools import partial

import numpy as np
import pandas as pd

from proxsurr.core.arrays import Floats, Positions
from proxsurr.core.stage import Stage
from proxsurr.estimators.linear import LinearFit


def decompose(fit: LinearFit, alpha: float) -> pd.DataFrame:
    """Give a row for each treated arm and term, the arm first. The intercept has none."""
    effects, terms, regression = fit.effects, fit.index.terms, fit.effects.regression
    products = terms.shared.products + terms.proxies.products
    written = [":".join(factor.expression.name for factor, _ in p.factors) for p in products]
    owners = np.repeat(written, [len(product.names) for product in products])
    names = [name for name in dict.fromkeys(owners.tolist()) if name]
    members = owners == np.array(names)[:, None]
    # A covariate of the effect regression has no gap, and so adds exactly nothing.
    gaps = regression.loadings(regression.index)[1:] * ~np.isin(
        regression.index, regression.covariates
    )
    # Arms that happen to tie on a surrogate have no gap either, but that has an error.
    noisy = ~regression.solver.fits_exactly(regression.rows.combination(regression.index))
    moved = np.flatnonzero(
        (gaps.any(axis=0) | noisy) & members.any(axis=0) & effects.bridge.collinearity.kept
    )
    shown, functions = members[:, moved].any(axis=1), []
    for each in effects.regressions:
        stage = each.effects(each.of_outcomes(each.rows.combination(each.index[moved])))
        given = effects.variance.measured(stage), moved, members[shown], len(owners)
        functions.append(partial(_contributions, *given))
    found = pd.DataFrame(effects.default_inference(functions).table(alpha))
    arms, single = fit.experiment.arms.names, np.where(members.sum(axis=1) == 1, 1, np.nan)
    index = pd.MultiIndex.from_product([arms, names], names=["effect", "term"])
    found.index = index[np.tile(shown, len(arms))]
    found = found.drop(columns="tvalue").rename(columns={"estimate": "contribution"}).reindex(index)
    coefficients = members @ effects.bridge.coefficients.values * single
    found.insert(0, "gap", (gaps @ members.T * single).ravel())
    found.insert(0, "coefficient", np.tile(coefficients, len(arms)))
    found = found.fillna({"contribution": 0.0})
    return found.droplevel("effect") if len(arms) == 1 else found


def _contributions(
    gaps: Stage, moved: Positions, members: Floats, width: int, coefficients: Stage
) -> Stage:
    """Give sum(b g) over each term's columns, by index, arm and term. `gaps` go by column."""
    slopes, by_column = coefficients.values.reshape(-1, width), gaps.values.reshape(len(moved), -1)
    indices, arms = np.eye(len(slopes)), np.eye(by_column.shape[1])
    own, size = members[:, moved] * 1.0, len(indices) * len(arms) * len(members)
    by_gap = np.einsum("ic,tc,ab->iatcb", slopes[:, moved], own, arms).reshape(size, -1)
    by_slope = np.zeros((len(indices), len(arms), len(members), *slopes.shape))
    by_slope[..., moved] = np.einsum("ca,tc,ij->iatjc", by_column, own, indices)
    return gaps.combine(by_gap).after(coefficients, by_slope.reshape(size, -1))
