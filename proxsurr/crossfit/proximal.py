"""Set up and run the cross-fitted proximal estimators."""

from __future__ import annotations

import numpy as np

from proxsurr.core.arrays import Floats, Positions
from proxsurr.crossfit.arms import ArmData
from proxsurr.crossfit.folds import Outputs
from proxsurr.crossfit.held import Held, Units, effective_size, with_constant
from proxsurr.crossfit.options import Nuisances
from proxsurr.crossfit.repeats import Split, against_control, by_arm
from proxsurr.crossfit.scores import ESTIMATORS, ProximalData, Records
from proxsurr.crossfit.support import Folded
from proxsurr.errors import ProxsurrError
from proxsurr.formula.design import Design
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.sample import Sample
from proxsurr.formula.terms import learn
from proxsurr.gmm.covariance import sandwich
from proxsurr.gmm.regression import find_collinear

THEOREM_6 = "Theorem 6"

_H_TERMS, _H_TESTS = ("shared", "proxies"), ("shared", "instruments")
_Q_TERMS, _Q_TESTS = ("q shared", "q z"), ("q shared", "q proxies")


class ProximalRun:
    """The arrays of one model, and the way from a repeat's scores to its estimates."""

    def __init__(self, experiment: Experiment, records: Sample, options: Nuisances) -> None:
        self.arms, self.units = experiment.arms, [Units.of(experiment.sample), Units.of(records)]
        shared, w, z = learn(records, [options.q.shared, options.q.proxies, options.q.instruments])
        tests = {"q shared": shared, "q proxies": w.after(shared)}
        observed = Held(
            Design(records, {**experiment.bridge.parts, **tests, "q z": z.after(shared)})
        )
        parts = ArmData.parts(experiment.sample, experiment.covariates, options.propensity)
        trial = Held(experiment.design(**tests, **parts))
        self.balance = Balance(trial, observed, self.units)
        # By default q's terms are h's tests and the reverse, so equal sets share one array.
        roles = [tuple(observed.design[role]) for role in (_H_TERMS, _H_TESTS, _Q_TERMS, _Q_TESTS)]
        prepare = observed.whitening if options.bridges is None else observed.selection
        maps = {columns: prepare(np.array(columns)) for columns in set(roles)}
        arrays = {columns: observed.mapped(np.array(columns), maps[columns]) for columns in maps}
        self.h_map, _, q_map, test_map = (maps[columns] for columns in roles)
        if q_map.shape[1] < test_map.shape[1]:
            raise ProxsurrError(
                "The surrogate bridge has fewer terms after its '|' than it has instruments. Add "
                "terms to surrogate_formula, or list fewer in surrogate_instruments."
            )
        h_terms = q_tests = trial.mapped(trial.design[_H_TERMS], self.h_map)
        if test_map is not self.h_map:
            q_tests = trial.mapped(trial.design[_Q_TESTS], test_map)
        whitening = trial.whitening(trial.design["effect"])
        under = np.array([trial.mapped(columns, whitening) for columns in trial.design.under])
        self.data = ProximalData(
            Records(
                observed["outcome"][:, 0], self.units[1].weights, *map(arrays.__getitem__, roles)
            ),
            ArmData.build(trial, self.arms, under, options.propensity, options.regressor),
            h_terms,
            q_tests,
            options.link,
            options.bridges,
        )
        self.folded = [
            Folded(trial, trial.design["effect", "propensity"], self.data.trial.arm),
            Folded(observed, np.concatenate(roles), None),
        ]

    def split(self, folds: list[Positions], outputs: Outputs) -> Split:
        """Average one repeat's scores. The estimates come by estimator, then Theorem 6's."""
        levels, (trial, records) = self.arms.levels, outputs
        values, deviations = {}, {}
        for name in ESTIMATORS:
            scores = self._scores(outputs, name)
            values[name] = sum(map(Units.mean, self.units, scores))
            totals = map(np.add, scores, self._scores(outputs, f"{name} correction"))
            deviations[name] = [
                t - units.mean(t) for t, units in zip(totals, self.units, strict=True)
            ]
        in_trial, in_records = self._scores(outputs, "MR")
        values[THEOREM_6], deviations[THEOREM_6] = (
            values["MR"],
            [in_trial - values["MR"], in_records],
        )
        if not self.data.carried["MR"]:
            deviations["MR"] = deviations[THEOREM_6]
        stacked = map(np.hstack, zip(*deviations.values(), strict=True))
        influences = list(map(Units.influence, self.units, stacked))
        estimate = sandwich(np.concatenate(list(values.values())), influences)
        valid = self.data.carried | {"MR": True, THEOREM_6: True}
        unknown = ~np.repeat(list(valid.values()), len(levels))
        estimate.covariance[unknown], estimate.covariance[:, unknown] = np.nan, np.nan
        in_arms = by_arm("hbar", levels, trial["hbar"]) | by_arm(
            "propensity", levels, trial["propensity"]
        )
        predictions = [
            {"h": trial["h"]} | in_arms,
            {"h": records["h"]} | by_arm("q", levels, records["q"]),
        ]
        influence = [
            dict(zip(self.arms.names, units.weights * part[:, 1:].T, strict=True))
            for part, units in zip(deviations["MR"], self.units, strict=True)
        ]
        return Split(
            estimate, folds, predictions, influence, int(trial["clipped"].any(axis=1).sum())
        )

    def _scores(self, outputs: Outputs, key: str) -> list[Floats]:
        """Give each sample's part of a score, which is zero where it has none."""
        shapes = [(len(units.weights), len(self.arms.levels)) for units in self.units]
        return [
            against_control(found[key]) if key in found else np.zeros(shape)
            for found, shape in zip(outputs, shapes, strict=True)
        ]


class Balance:
    """How well q makes the observational sample look like each arm, on the terms it balances."""

    def __init__(self, trial: Held, observed: Held, units: list[Units]) -> None:
        ours, theirs = (with_constant(held.design[_Q_TESTS]) for held in (trial, observed))
        rows, self._units = observed.design.rows, units
        collinearity = find_collinear(rows, theirs)
        collinearity.check_holds(trial.design.rows, ours)
        ours, theirs = ours[collinearity.kept][1:], theirs[collinearity.kept][1:]
        self.names, self._terms = (
            rows.named(theirs),
            [(trial.matrix, ours), (observed.matrix, theirs)],
        )
        self._centre, self._spread = rows.means[theirs, None], rows.deviations[theirs, None]

    def reached(self, arm: Positions, outputs: Outputs) -> tuple[Floats, Floats, Floats]:
        """Give each term's standardised gap to each arm, before and after q, and q's sizes."""
        chances = outputs[0]["propensity"]
        inverse = self._units[0].weights[:, None] * np.eye(chances.shape[1])[arm] / chances
        both = inverse / inverse.sum(axis=0), self._units[1].weights[:, None] * outputs[1]["q"]
        target, found = (
            ((matrix.T @ weights)[columns] - self._centre * weights.sum(axis=0)) / self._spread
            for (matrix, columns), weights in zip(self._terms, both, strict=True)
        )
        return -target, found - target, effective_size(both[1])
