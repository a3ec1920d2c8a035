"""Set up and run the cross-fitted proximal estimators."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from proxsurr.arrays import Floats, Positions
from proxsurr.crossfit.arms import ArmData
from proxsurr.crossfit.bridges import BridgeLearner
from proxsurr.crossfit.folds import Outputs
from proxsurr.crossfit.held import Held, Units, effective_size, with_constant
from proxsurr.crossfit.learners import check_learner
from proxsurr.crossfit.propensity import Propensity
from proxsurr.crossfit.repeats import Split, against_control, by_arm
from proxsurr.crossfit.scores import ESTIMATORS, ProximalData, Records
from proxsurr.crossfit.solvers import cross
from proxsurr.errors import ProxsurrError, check_choice, listing
from proxsurr.formula.design import Design
from proxsurr.formula.experiment import Experiment
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.roles import BridgeFormula, check_proxy_roles, own_columns
from proxsurr.formula.sample import Sample
from proxsurr.formula.syntax import split_bar
from proxsurr.formula.terms import Part, learn
from proxsurr.gmm.covariance import sandwich
from proxsurr.gmm.regression import find_collinear
from proxsurr.linear.bridge import check_transports

THEOREM_6 = "Theorem 6"


@dataclass(frozen=True)
class Nuisances:
    """The options of `fit_crossfit` that choose nuisance models. `q` mirrors the bridge."""

    q: BridgeFormula
    link: str
    bridges: BridgeLearner | None
    propensity: Propensity
    regressor: Any

    def __post_init__(self) -> None:
        check_choice("surrogate_link", self.link, ["linear", "log"])
        if self.regressor is not None:
            check_learner("effect_learner", self.regressor, "predict", "RandomForestRegressor()")
        if self.bridges is not None:
            check_learner("bridges", self.bridges, "predict", "KernelBridge()")
            if hasattr(self.bridges, "score"):
                raise ProxsurrError(
                    "bridges cannot be a regressor, which would bring the confounding back. Use "
                    "KernelBridge(), or a class that follows the BridgeLearner protocol."
                )
            if self.link != "linear":
                raise ProxsurrError("surrogate_link is for formula bridges. Drop it or bridges=.")

    @property
    def has_learners(self) -> bool:
        """Whether any nuisance is more than a formula."""
        return any(
            x is not None for x in (self.bridges, self.propensity.classifier, self.regressor)
        )


def parse_surrogate_bridge(
    formula: str | None,
    instruments: str | None,
    h: BridgeFormula,
    treatment: str,
    namespace: Namespace,
) -> BridgeFormula:
    """Read q's "S + X | Z" and its instruments "W", as the outcome bridge that it mirrors."""
    shared, z, w = h.shared, h.instruments, h.proxies
    if formula is not None:
        before, after = split_bar(formula, "surrogate_formula")
        shared = Part.parse(before, "surrogate_formula", namespace)
        z = Part() if after is None else Part.parse(after, "surrogate_formula", namespace, False)
        w = w if after else Part()
    if instruments is not None:
        w = Part.parse(instruments, "surrogate_instruments", namespace, False)
    swapped = set(own_columns(h.proxies, h.shared)) & set(z.columns)
    misplaced = swapped | {treatment, *own_columns(h.outcome, h.shared)} & {
        *shared.columns,
        *z.columns,
        *w.columns,
    }
    if misplaced or bool(z.terms) != bool(w.terms):
        raise ProxsurrError(
            'Write surrogate_formula as "S + X | Z" and surrogate_instruments as "W"'
            + (f", without {listing(sorted(misplaced))} there." if misplaced else ".")
        )
    check_proxy_roles(shared, w, z)
    return BridgeFormula(h.outcome, shared, w, z)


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
        h_terms, q_tests = ("shared", "proxies"), ("q shared", "q proxies")
        roles = [h_terms, ("shared", "instruments"), ("q shared", "q z"), q_tests]
        prepare = observed.whitening if options.bridges is None else observed.selection
        maps = {role: prepare(observed.design[role]) for role in roles}
        if maps[roles[2]].shape[1] < maps[q_tests].shape[1]:
            raise ProxsurrError(
                "The surrogate bridge has fewer terms after its '|' than it has instruments. Add "
                "terms to surrogate_formula, or list fewer in surrogate_instruments."
            )
        self._tests = [with_constant(held.design[q_tests]) for held in (trial, observed)]
        collinearity = find_collinear(observed.design.rows, self._tests[1])
        check_transports(collinearity, trial.design.rows, self._tests[0])
        self._tests = [columns[collinearity.kept][1:] for columns in self._tests]
        self._held = trial, observed
        self.test_names = observed.design.rows.named(self._tests[1])
        self.h_map = maps[h_terms]
        whitening = trial.whitening(trial.design["effect"])
        under = np.array([trial.mapped(columns, whitening) for columns in trial.design.under])
        self.data = ProximalData(
            Records(
                observed["outcome"][:, 0],
                self.units[1].weights,
                *(observed.mapped(observed.design[role], maps[role]) for role in roles),
            ),
            ArmData.build(trial, self.arms, under, options.propensity, options.regressor),
            trial.mapped(trial.design[h_terms], maps[h_terms]),
            trial.mapped(trial.design[q_tests], maps[q_tests]),
            options.link,
            options.bridges,
        )

    def split(self, folds: list[Positions], outputs: Outputs) -> Split:
        """Average one repeat's scores. The estimates come by estimator, then Theorem 6's."""
        levels, names = self.arms.levels, self.arms.names
        values, deviations = {}, {}
        for name in ESTIMATORS:
            scores = [
                _part(found, name, units, len(levels)) for found, units in self._each(outputs)
            ]
            values[name] = sum(u.mean(part) for part, u in zip(scores, self.units, strict=True))
            deviations[name] = [
                (total := part + _part(found, f"{name} correction", units, len(levels)))
                - units.mean(total)
                for part, (found, units) in zip(scores, self._each(outputs), strict=True)
            ]
        values[THEOREM_6], deviations[THEOREM_6] = (
            values["MR"],
            [scores[0] - values["MR"], scores[1]],
        )
        valid = self.data.carried | {"MR": True, THEOREM_6: True}
        if not self.data.carried["MR"]:
            deviations["MR"] = deviations[THEOREM_6]
        stacked = [np.hstack(parts) for parts in zip(*deviations.values(), strict=True)]
        influences = [
            units.influence(part) for part, units in zip(stacked, self.units, strict=True)
        ]
        estimate = sandwich(np.concatenate(list(values.values())), influences)
        unknown = ~np.repeat(list(valid.values()), len(levels))
        estimate.covariance[unknown], estimate.covariance[:, unknown] = np.nan, np.nan
        trial, records = outputs
        predictions = [
            {"h": trial["h"]}
            | by_arm("hbar", levels, trial["hbar"])
            | by_arm("propensity", levels, trial["propensity"]),
            {"h": records["h"]} | by_arm("q", levels, records["q"]),
        ]
        influence = [
            dict(zip(names, units.weights * part[:, 1:].T, strict=True))
            for part, units in zip(deviations["MR"], self.units, strict=True)
        ]
        return Split(
            estimate, folds, predictions, influence, int(trial["clipped"].any(axis=1).sum())
        )

    def balance(self, outputs: Outputs) -> tuple[Floats, Floats, Floats]:
        """Give each test's standardised gap to each arm, before and after q, and q's sizes."""
        observed = self._held[1]
        spread = observed.design.rows.deviations[self._tests[1]]
        centre = observed.design.rows.means[self._tests[1]]
        wanted, found = (
            (held.matrix[:, columns] - centre) / spread
            for held, columns in zip(self._held, self._tests, strict=True)
        )
        inverse = np.eye(len(self.arms.levels))[self.data.trial.arm] / outputs[0]["propensity"]
        target = cross(wanted, self.units[0].weights, inverse / self.units[0].mean(inverse))
        weights = self.units[1].weights[:, None] * outputs[1]["q"]
        return -target, found.T @ weights - target, effective_size(weights)

    def _each(self, outputs: Outputs) -> list[tuple[dict[str, Floats], Units]]:
        return list(zip(outputs, self.units, strict=True))


def _part(found: dict[str, Floats], key: str, units: Units, arms: int) -> Floats:
    return against_control(found[key]) if key in found else np.zeros((len(units.weights), arms))
