"""The four cross-fitted estimators of the paper's Definition 1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from proxsurr.core.arm_means import against_control
from proxsurr.core.arrays import Floats
from proxsurr.core.blocks import CONSTANT
from proxsurr.core.cached import cached_property
from proxsurr.core.estimate import Estimate
from proxsurr.core.inference import Inference
from proxsurr.core.rows import added
from proxsurr.core.split import Batch, HeldOut, Outputs
from proxsurr.core.stage import Stage
from proxsurr.core.testing import Borrowed, Stretched, Unbounded
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.index_effects import IndexEffects
from proxsurr.estimators.linear import LinearFit
from proxsurr.estimators.moments import BridgeMoments
from proxsurr.estimators.proximal_scores import ESTIMATORS, HIDDEN_KINDS, ProximalScores
from proxsurr.estimators.repeats import CrossFit, Repeat, RowDetails, by_arm, combined, in_own_arm
from proxsurr.estimators.score_sums import Influence, ScoreSums, with_hidden, with_influence
from proxsurr.formula.design import Design, lay_out
from proxsurr.formula.labels import Level
from proxsurr.formula.terms import learn
from proxsurr.formula.treatment import Arms
from proxsurr.nuisance.arms import ArmSample
from proxsurr.nuisance.dealer import Dealer
from proxsurr.nuisance.features import Features
from proxsurr.nuisance.folded import Folded
from proxsurr.nuisance.folds import INNER_FOLDS, PURPOSE, Folding
from proxsurr.nuisance.learners import learner_seed
from proxsurr.nuisance.options import Nuisances

THEOREM_6 = "Theorem 6"


@dataclass(frozen=True, eq=False)
class ProximalFit:
    """The estimate holds the control mean and effects of each estimator, then Theorem 6's.

    `measured` has the multiply robust effects of each repeat.
    `before` and `after` (terms, arms) are the gaps between the samples that q should close, and
    `sizes` (arms,) the effective rows that it leaves.
    """

    crossfit: CrossFit
    measured: list[Stage]
    scores: ProximalScores
    h_features: Features
    seed: int
    balanced: list[str]
    before: Floats
    after: Floats
    sizes: Floats

    def balance(self, levels: Sequence[Level]) -> pd.DataFrame:
        """Tabulate the gaps."""
        gaps = {"before": self.before, "after": self.after}
        return pd.concat(
            {k: pd.DataFrame(v, self.balanced, levels) for k, v in gaps.items()}, axis=1
        )

    @cached_property
    def learned_index(self) -> Callable[[Design], Floats]:
        """A learner's h, fitted on all rows, as a function of a loaded design."""
        records = self.scores.records
        (split,) = Dealer([records]).deal(INNER_FOLDS, np.random.default_rng(self.seed))
        h = self.scores.learn_h(records.design.matrix, split.folds, learner_seed(self.seed))
        return partial(_learned_values, h, self.h_features)


def _learned_values(h: Callable[[Floats], Floats], features: Features, design: Design) -> Floats:
    rows = design.matrix.values[features.varying(design)].T
    return h(rows) if len(rows) else np.zeros(0)


def fit_proximal(
    linear: LinearFit, options: Nuisances, folding: Folding, variance: Variance
) -> ProximalFit:
    """Cross-fit on the rows of a linear fit."""
    trial, records = _designs(linear, options)
    h, q_tests = Features(records, "shared", "proxies"), Features(records, "q shared", "q proxies")
    q_tests.collinearity.check_holds(trial.rows, q_tests.all(trial))
    scores = _scores(trial, records, h, q_tests, linear.experiment.arms, options)
    repeats, measured, balances = [], [], []
    parts, arms = [scores.trial.folded, scores.records], linear.experiment.arms
    for held in folding.run(parts, scores.fit_folds, options.has_learners):
        sums = [
            ScoreSums.of(*pair, _loadings(arms)) for pair in zip(held, _INFLUENCES, strict=True)
        ]
        repeat, stage = _repeat(scores, arms, held, sums, variance)
        repeats.append(repeat)
        measured.append(stage)
        balances.append(_balance(trial, records, q_tests, sums))
    # Signed gaps would cancel between repeats, and hide what each split reaches.
    before, after, sizes = (np.median(np.abs(part), axis=0) for part in zip(*balances, strict=True))
    names = records.rows.named(q_tests.varying(records))
    crossfit = combined(repeats, "median", variance)
    return ProximalFit(crossfit, measured, scores, h, folding.seed, names, before, after, sizes)


def with_smooth_bridge(
    linear: LinearFit, options: Nuisances, folding: Folding, variance: Variance
) -> Estimate | None:
    """Give the same folds' estimate with the kernel's h in place of a regressor's, if there is one.

    Trees and neighbours are flat and noisy in the records' tail, where the treatment moves the
    surrogates, and Theorem 6's variance leaves that error out. The default interval covers both.
    """
    if options.outcome_regressor is None or not variance.corrected:
        return None
    kernel = replace(options, outcome_regressor=None)
    return fit_proximal(linear, kernel, folding, variance).crossfit.estimate


def borrowed(estimate: Estimate, linear: IndexEffects, weak: bool) -> Inference:
    """Give a cross-fitted control mean and effects the tests that their proxies allow.

    No test of these estimators is known to survive weak proxies. Where those are `weak`, nothing
    is rejected. Elsewhere the Wald interval is stretched as far as the linear model's set is,
    as it also is for an imprecise index, and for a sparse outcome.
    """
    found = Inference(estimate)
    if linear.proximal and linear.variance.weak_robust:
        if weak:
            return Inference(estimate, [Unbounded(estimate.values)])
        shaped = Borrowed(estimate, linear.estimate, linear.robust.tests[0])
        found = Inference(estimate, [estimate, shaped])
    if linear.estimate.sandwich is not None and linear.estimate.sandwich.sparse:
        shaped = Borrowed(estimate, linear.estimate, Stretched(linear.estimate, linear.estimate))
        found = Inference(estimate, [*found.stretched, shaped], allowed_for_skew=True)
    return found.beside_product(Inference(linear.estimate))


def _designs(linear: LinearFit, options: Nuisances) -> tuple[Design, Design]:
    experiment = linear.experiment
    sample = linear.effects.fitted_bridge(PURPOSE).design.sample
    shared, w, z = learn(sample, [options.q.shared, options.q.proxies, options.q.instruments])
    tests = {"q shared": shared, "q proxies": w.after(shared)}
    records = lay_out(sample, {**experiment.bridge.parts, **tests, "q z": z.after(shared)})
    parts = options.propensity.parts(experiment.sample, experiment.covariates)
    trial = experiment.design(**tests, **parts)
    if options.has_learners:
        trial = trial.loaded("a learner")
    return trial, records if options.bridges is None else records.loaded("a learner")


def _scores(
    trial: Design, records: Design, h: Features, q_tests: Features, arms: Arms, options: Nuisances
) -> ProximalScores:
    def read(features: Features, design: Design) -> Floats:
        if options.bridges is None:
            return features.whitened(design)
        return design.rows.combination(features.varying(design))

    h_tests, q = Features(records, "shared", "instruments"), Features(records, "q shared", "q z")
    if len(q.varying(records)) < len(q_tests.varying(records)):
        raise ProxsurrError(
            "The surrogate bridge has fewer terms after its '|' than it has instruments. Add "
            "terms to surrogate_formula, or list fewer in surrogate_instruments."
        )
    # q mirrors an outcome bridge, and must be identified as that would be.
    mirrored = {"shared": "q shared", "proxies": "q proxies", "instruments": "q z"}
    BridgeMoments(records.recast(**{role: records[part] for role, part in mirrored.items()}))
    effect = Features(trial, "effect")
    under = np.array([effect.whitened(trial.recast(effect=columns)) for columns in trial.under])
    needed = Features(records, *mirrored, *mirrored.values()).whitened(records)
    regression = "effect", effect.whitened(trial)[None], under
    return ProximalScores(
        ArmSample.of(trial, arms, regression, options.propensity, options.regressor),
        Folded(records, needed),
        records.combination("outcome"),
        options.link,
        options.bridges,
        options.outcome_regressor,
        *(read(features, records) for features in (h, h_tests, q, q_tests)),
        *(read(features, trial) for features in (h, q_tests)),
    )


def _loadings(arms: Arms) -> Floats:
    return np.tile(against_control(len(arms.levels)), (len(ESTIMATORS) + 1, 1))


def _totals(found: Outputs) -> tuple[Floats, Floats]:
    """Give the estimators' scores, and those with the nuisances' part, then Theorem 6's."""
    scores, (_, arms, size) = found["scores"], found["scores"].shape
    total = np.concatenate([scores + found["through nuisances"], scores[-1:]])
    contrasts = against_control(arms)
    return (contrasts @ scores).reshape(-1, size), (contrasts @ total).reshape(-1, size)


def _in_trial(batch: Batch, found: Outputs) -> Influence:
    expected = in_own_arm(found["hbar"].T, batch.arms)
    return Influence(*_totals(found), found["inverse"], found["h"] - expected, expected)


def _in_records(batch: Batch, found: Outputs) -> Influence:
    return Influence(*_totals(found), found["q"], found["residual"], found["h"])


_INFLUENCES = _in_trial, _in_records
_PREDICTIONS = ("hbar", "propensity"), ("q",)


def _repeat(
    scores: ProximalScores,
    arms: Arms,
    held: list[HeldOut],
    sums: list[ScoreSums],
    variance: Variance,
) -> tuple[Repeat, Stage]:
    """Average one repeat's scores, and give the measured effects of MR as well."""
    count, values = len(arms.levels), added([own.scores for own in sums])
    # Theorem 6 centres the experiment's scores alone, and MR follows it if a nuisance is learned.
    plain = 1 if scores.carried["MR"] else 2
    sums = [
        own._replace(centres=np.r_[own.centres[: -plain * count], np.tile(centre, plain)])
        for own, centre in zip(sums, [values[-count:], np.zeros(count)], strict=True)
    ]
    stage = variance.measured(with_influence(np.r_[values, values[-count:]], sums))
    if variance.corrected:
        hidden = np.mean([model.hidden for model in held[0].models], axis=0)
        for covariance, users in zip(hidden, HIDDEN_KINDS.values(), strict=True):
            uses = np.isin([*ESTIMATORS, THEOREM_6], users)[:, None]
            loadings = np.kron(uses, against_control(count))
            stage = with_hidden(stage, sums[0].rows, covariance, loadings)
    unknown = [not scores.carried[name] for name in ESTIMATORS[:-1]] + [False, False]
    estimate = variance.estimate(stage).without_errors(np.repeat(unknown, count))
    effects = slice(1 - 2 * count, -count)
    details = [
        partial(_details, arms, effects, *own) for own in zip(sums, _PREDICTIONS, strict=True)
    ]
    repeat = Repeat(estimate, [own.split for own in held], list(details), sums[0].clipped)
    return repeat, stage.take(effects)


def _details(arms: Arms, effects: slice, sums: ScoreSums, names: Sequence[str]) -> RowDetails:
    found, influence = sums.by_row(effects)
    predictions = {"h": found["h"]} | by_arm(arms.levels, found, *names)
    return RowDetails(predictions, dict(zip(arms.names, influence, strict=True)))


def _balance(
    trial: Design, records: Design, tests: Features, sums: list[ScoreSums]
) -> tuple[Floats, Floats, Floats]:
    """Give each term's standardised gap to each arm, before and after q, and q's sizes."""
    (inverse, weighted), theirs = (own.weighted for own in sums), tests.varying(records)
    centre, spread = records.rows.means[theirs, None], records.rows.deviations[theirs, None]
    target = inverse[tests.varying(trial)] / inverse[CONSTANT] - centre
    found = weighted[theirs] - centre * weighted[CONSTANT]
    return -target / spread, (found - target) / spread, weighted[CONSTANT] ** 2 / sums[1].squares
