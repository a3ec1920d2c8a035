"""The joint GMM estimator as one IV problem, for linearmodels to fit by itself."""

from typing import Any

import numpy as np
import pandas as pd
import scipy

from proxsurr.core.arrays import Floats
from proxsurr.core.blocks import CONSTANT, BlockSource
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.index_effects import IndexEffects

_PURPOSE = "to_linearmodels"
_WORST_CONDITION = 1e4  # linearmodels inverts a cross-product, which squares it.


def fit_stacked(effects: IndexEffects, names: list[str]) -> Any:
    """Stack the equations of docs/method.md, with the effects under `names`.

    The outcome is (Y, 0), the regressors [[H, 0], [-H, D]] and the instruments diag(Z, D). An
    effect that is not one coefficient adds the experiment's rows again, for its average.
    """
    from linearmodels.iv import IV2SLS

    bridge, regression = effects.fitted_bridge(_PURPOSE), effects.regression
    effects.require_linear(_PURPOSE)
    if bridge.absorbed or regression.rows.absorbed:
        raise ProxsurrError(
            "to_linearmodels() stacks every column, and absorbed levels have none. To check the "
            "fit, write them as dummies, in C(), which gives the same effect and standard error."
        )
    moments, solver = bridge.moments, bridge.solver
    records, trial = (design.loaded(_PURPOSE).matrix for design in (bridge.design, effects.design))
    if records.counts is not None or trial.counts is not None:
        raise ProxsurrError(
            "linearmodels has no frequency weights. To check the fit, repeat the rows, which "
            "gives the same effect and standard error."
        )
    index = regression.index[bridge.collinearity.kept]
    terms = trial.at(regression.solver.regressors)
    columns = [f"bridge:{name}" for name in trial.rows.named(index)]
    columns += [f"effect:{n}" for n in trial.rows.named(effects.design["effect"][regression.kept])]
    # IV2SLS cannot weight moments as GMM does, but it can take the combinations that GMM chose.
    chosen = solver.basis @ solver.bread.T if bridge.method == "gmm" else moments.exogenous
    regressors = scipy.linalg.block_diag(records.at(solver.regressors), terms)
    regressors[len(records.weights) :, : len(index)] = -trial.values[index].T
    instruments, samples = scipy.linalg.block_diag(records.at(chosen), terms), [records, trial]
    for name, contrast in zip(names, regression.contrasts[1:], strict=True):
        gap, ones = trial.at(contrast), np.ones((len(terms), 1))
        (moved, *others) = np.flatnonzero(gap.any(axis=0))
        if not others and (gap[:, moved] == 1).all() and columns[len(index) + moved] not in names:
            columns[len(index) + moved] = name
            continue
        regressors = scipy.linalg.block_diag(regressors, ones)
        regressors[-len(gap) :, len(index) : len(index) + terms.shape[1]] = -gap
        instruments = scipy.linalg.block_diag(instruments, trial.at(regression.among))
        columns, samples = [*columns, name], [*samples, trial]
    weights = [sample.weights * len(sample.weights) for sample in samples]
    if bridge.method == "fgls":
        scaled = np.concatenate(moments.rows.parts.collect(_constants)[0])
        weights[0] = scaled**2 / np.mean(scaled**2)
    outcome = np.zeros(len(regressors))
    outcome[: len(records.weights)] = records.at(moments.outcome)[:, 0]
    model = IV2SLS(
        pd.Series(outcome, name=moments.rows.named(moments.design["outcome"])[0]),
        None,
        _well_conditioned(pd.DataFrame(regressors, columns=columns), names),
        _orthogonal(instruments),
        weights=np.concatenate(weights),
    )
    units = [
        [(sample.label, row) for row in range(len(sample.weights))]
        if sample.cluster_labels is None
        else list(sample.cluster_labels[sample.clusters])
        for sample in samples
    ]
    clusters, labels = pd.factorize(pd.Series([unit for part in units for unit in part]))
    if len(labels) == len(clusters):
        return model.fit(cov_type="robust")
    return model.fit(cov_type="clustered", clusters=pd.Series(clusters))


def _well_conditioned(regressors: pd.DataFrame, effects: list[str]) -> pd.DataFrame:
    """Replace badly scaled columns by an orthogonal basis, which leaves the effects as they are."""
    values = regressors.to_numpy()
    collinear = np.linalg.cond(values / np.linalg.norm(values, axis=0)) > _WORST_CONDITION
    if not collinear and np.linalg.matrix_rank(values) == values.shape[1]:
        return regressors
    basis, own = _orthogonal(regressors.drop(columns=effects).to_numpy()), regressors[effects]
    own = own - basis @ (basis.T @ own.to_numpy()) / len(basis)
    return pd.DataFrame(basis).add_prefix("basis:").join(own)


def _orthogonal(columns: Floats) -> Floats:
    """Give orthogonal columns with the same span, each with a mean square of one."""
    return np.linalg.qr(columns)[0] * np.sqrt(len(columns))


def _constants(source: BlockSource) -> list[Floats]:
    return [block.values[CONSTANT].copy() for block in source.blocks()]
