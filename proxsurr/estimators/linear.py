"""The joint GMM estimator: fit the bridge, then regress its index in the experiment."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from proxsurr.core.association import MOVED_BELOW, levels_differ
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.effect import EffectRegression
from proxsurr.estimators.index import Index, learn_indices
from proxsurr.estimators.index_effects import IndexEffects, estimate_each
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.roles import EffectFormula
from proxsurr.formula.sample import Input, Sample, check_cluster_types
from proxsurr.formula.specification import Specification


@dataclass(frozen=True, eq=False)
class LinearFit:
    """An index, an experiment, and the effects of one on the other."""

    index: Index
    experiment: Experiment
    effects: IndexEffects


def _check_fixed_before_treatment(regression: EffectRegression) -> None:
    """Refuse a column that only the bridge absorbs, if the treatment moves it."""
    rows, arms = regression.rows, regression.design.combination("arms")
    for number, category in enumerate(rows.categories):
        if category.absorbed:
            continue
        if levels_differ(rows, number, regression.beyond_covariates(arms), MOVED_BELOW):
            raise ProxsurrError(
                f"The bridge absorbs {category.name!r}, which must be fixed before treatment, but "
                f"it differs between the arms of {rows.label}. If the treatment moves it, write it "
                "as a surrogate, in C(). If the arms were assigned within its levels, absorb it in "
                "the experiment too."
            )


def apply_indices(
    indices: Sequence[Index], experiment: Experiment, variance: Variance
) -> list[LinearFit]:
    """Estimate an experiment's effects on each of some indices."""
    experiments = [
        replace(experiment, bridge=index.terms, fixed=(*experiment.fixed, *index.dummies))
        for index in indices
    ]
    for index, own in zip(indices, experiments, strict=True):
        if isinstance(index.sample, Sample):
            check_cluster_types([own.sample, index.sample])
        own.check_surrogates(index.bridge.collinearity.kept)
        own.check_arms_known(index.bridge.collinearity.kept, index.sample)
    designs = experiment.designs([index.terms for index in indices])
    found = estimate_each([i.bridge for i in indices], designs, experiment.estimand, variance)
    _check_fixed_before_treatment(found[0].regression)
    return list(map(LinearFit, indices, experiments, found))


def apply_index(index: Index, experiment: Experiment, variance: Variance) -> LinearFit:
    """Estimate an experiment's effects on one index."""
    return apply_indices([index], experiment, variance)[0]


def read_and_apply(
    indices: Sequence[Index],
    data: Input,
    effect: EffectFormula,
    variance: Variance,
    also: Iterable[str] = (),
) -> list[LinearFit]:
    """Apply each index to a frame's rows that have its columns, and `also` some more."""
    columns = {frozenset([*index.terms.index_columns, *also]) for index in indices}
    # Different bridges may know other levels, and so support other rows.
    if len(indices) > 1 and (len(columns) > 1 or effect.unsupported == "drop"):
        return [read_and_apply([index], data, effect, variance, also)[0] for index in indices]
    for index in indices:
        data.frame.keep_if_present(index.terms.outcome.columns + index.terms.instruments.columns)
    return apply_indices(indices, Experiment.read(data, indices[0].terms, effect, also), variance)


def fit_linear(
    model: Specification,
    inputs: list[Input],
    variance: Variance,
    method: str = "2sls",
    also: tuple[Iterable[str], Iterable[str]] = ((), ()),
) -> LinearFit:
    """Fit both stages. `inputs` and `also` hold the experiment's first."""
    return fit_each([model], inputs, variance, method, also)[0]


def fit_each(
    models: Sequence[Specification],
    inputs: list[Input],
    variance: Variance,
    method: str,
    also: tuple[Iterable[str], Iterable[str]] = ((), ()),
) -> list[LinearFit]:
    """Fit models with one effect regression, in passes that they share where their rows allow."""
    trial, records = inputs
    in_trial, in_records = also
    effect = models[0].effect
    formulas, families = [model.bridge for model in models], [model.family for model in models]
    indices = learn_indices(
        formulas, records, variance, method, families, in_records, effect.treatment
    )
    return read_and_apply(indices, trial.tracking(records.absorb), effect, variance, in_trial)
