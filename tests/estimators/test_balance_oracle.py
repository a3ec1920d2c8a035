"""The balance and the effective size of the surrogate bridge, from weights solved directly."""

import numpy as np
import pytest
from models import model, samples
from numpy.testing import assert_allclose
from oracles import columns

exp, obs = (frame.assign(fold=frame.index % 3) for frame in samples())
TERMS = ["S", "X", "W"]


def arm_mean(trial, arm):
    """With constant chances, the weighted arm stands for the whole experiment."""
    own = trial[trial.arm == arm]
    return np.average(columns(own, *TERMS), axis=0, weights=own.w)


def held_out_q(trial, records, arm):
    """Solve mean(q(S, X, Z) * (1, S, X, W)) = the arm's mean, on the other folds."""
    q = np.zeros(len(records))
    for fold in range(3):
        train, held_out = records[records.fold != fold], (records.fold == fold).to_numpy()
        tests = columns(train, *TERMS).T * (train.w / train.w.sum()).to_numpy()
        target = arm_mean(trial[trial.fold != fold], arm)
        coefficients = np.linalg.solve(tests @ columns(train, "S", "X", "Z"), target)
        q[held_out] = columns(records[held_out], "S", "X", "Z") @ coefficients
    return q


@pytest.mark.parametrize("weights", [None, "weight"])
def test_balance_and_effective_size_equal_their_definitions(weights):
    trial, records = (frame.assign(w=frame[weights] if weights else 1.0) for frame in (exp, obs))
    built = model(exp, obs, treatment="arm", control="none", effect="arm", weights=weights)
    fit = built.fit_crossfit(folds="fold", propensity={"high": 0.25, "low": 0.25}, cov_type="HC0")
    shares, terms = (records.w / records.w.sum()).to_numpy(), records[TERMS].to_numpy()
    centre = shares @ terms
    spread = np.sqrt(shares @ (terms - centre) ** 2)
    for arm in ("none", "high", "low"):
        mass = shares * held_out_q(trial, records, arm)
        target = (arm_mean(trial, arm)[1:] - centre) / spread
        reached = mass @ (terms - centre) / spread
        assert_allclose(fit.balance.loc[TERMS, ("before", arm)], np.abs(target))
        assert_allclose(fit.balance.loc[TERMS, ("after", arm)], np.abs(reached - target))
        assert_allclose(fit.effective_sample_size[arm], mass.sum() ** 2 / np.sum(mass**2))
