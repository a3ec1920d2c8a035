"""A table says why an interval is not the estimate plus or minus two standard errors."""

import re

import numpy as np
from models import model, samples


def words(printed):
    return " ".join(str(printed).split())


def test_few_degrees_of_freedom_are_printed():
    exp, obs = samples()
    built = model(exp.assign(site=exp.site % 6), obs, "Y ~ S + X", effect="A")
    few = built.fit(groups={"experimental": "site"})
    assert f"The tests have {few.dfs.A:.1f} degrees of freedom" in words(repr(few))
    assert "degrees of freedom" not in words(repr(built.fit()))


def test_a_set_with_a_gap_is_written_out():
    fits = [model(*samples(300, seed, proxy_strength=0.04)).fit() for seed in range(12)]
    pieces = [len(result.confidence_set().intervals) for result in fits]
    assert set(pieces) >= {1, 2}
    for result, count in zip(fits, pieces, strict=True):
        found = re.findall(r"The set for A leaves out (\S+) to (\S+)\.(?: |$)", words(repr(result)))
        ends = np.ravel(result.confidence_set().intervals)[1:-1]
        assert len(found) == count - 1
        assert np.allclose(np.ravel(found).astype(float), ends, rtol=1e-4)


def test_an_infinite_interval_is_blamed_on_its_own_cause():
    weak = model(*samples(proxy_strength=0)).fit_crossfit(repeats=1)
    assert "That of fit() survives weak proxies" in words(weak.summary())
    exp, obs = samples()
    baseline = model(exp, obs).fit().arm_means.params.iloc[0]
    lift = model(exp, obs.assign(Y=obs.Y - baseline + 0.01)).fit().lift
    assert np.isinf(lift.conf_int()).all(axis=None)
    assert "the control mean may be zero" in words(repr(lift))
