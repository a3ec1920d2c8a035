"""The default standard errors and degrees of freedom, against refits and n by n matrices."""

import dense
import numpy as np
import pandas as pd
import pytest
from models import model
from numpy.testing import assert_allclose
from scipy import stats

import proxsurr as ps


def trial(sizes, treated, seed=0):
    """Clusters of these sizes. The noise has light tails, so that no floor applies."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(len(sizes)), sizes)
    x, z, u, noise = rng.uniform(-1, 1, (4, len(site)))
    a = 1 * np.asarray(treated)[site]
    s = a + x + u + rng.uniform(-1, 1, len(site))
    y = s + x + noise * (1 + a / 2) + rng.uniform(-1, 1, len(sizes))[site]
    columns = {"A": a, "X": x, "S": s, "Y": y, "W": u + 2 * z, "Z": z}
    return pd.DataFrame(columns).assign(
        site=site, pair=site // 2, w=np.exp(rng.uniform(-2, 2, len(site)))
    )


ROWS = trial([1] * 40, np.arange(40) < 6)
UNEVEN = trial([45, 30, *[2, 3, 1, 4] * 3], np.arange(14) % 3 == 0)
PAIRS = trial([1] * 40, np.arange(40) % 2)
CLUSTER_PAIRS = trial([2, 5, 3, 3, 7] * 4, np.arange(20) % 2)
SINGLETONS = trial([12] * 5 + [1] * 15, [0] * 20).assign(A=lambda f: f.index % 2)

# The frame, the terms, and the columns of clusters and weights.
DESIGNS = {
    "rows": (ROWS, "A + X", None, None),
    "weights": (ROWS, "A + X", None, "w"),
    "clusters": (UNEVEN, "A + X", "site", None),
    "weighted clusters": (UNEVEN, "A + X", "site", "w"),
    "one-row clusters": (ROWS, "A + X", "site", "w"),
    "pairs": (PAIRS, "A + X + C(pair)", None, None),
    "clustered pairs": (PAIRS, "A + X + C(pair)", "pair", None),
    "pairs of clusters": (CLUSTER_PAIRS, "A + X + C(pair)", "site", None),
    "weighted pairs of clusters": (CLUSTER_PAIRS, "A + X + C(pair)", "site", "w"),
    "singletons with dummies": (SINGLETONS, "A + X + C(site)", "site", None),
}


def assert_inference(result, name, estimate, variance, df, rtol=1e-7):
    margin = stats.t.ppf(0.975, df) * np.sqrt(variance)
    pvalue = 2 * stats.t.sf(abs(estimate) / np.sqrt(variance), df)
    found = result.params[name], result.bse[name] ** 2, result.dfs[name]
    assert_allclose(found, [estimate, variance, df], rtol=rtol)
    assert_allclose(result.conf_int().loc[name] - estimate, [-margin, margin], rtol=rtol)
    assert_allclose(result.pvalues[name], pvalue, rtol=100 * rtol)


@pytest.mark.parametrize("design", DESIGNS)
def test_a_bridge_by_least_squares(design):
    frame, terms, groups, weights = DESIGNS[design]
    index = ps.fit_index(f"Y ~ {terms}", observational=frame, groups=groups, weights=weights)
    for name in ("A", "X"):
        oracle = dense.coefficient(terms, frame, name, "Y", groups, weights)
        assert_inference(index, name, oracle.estimate, oracle.variance, oracle.df)


@pytest.mark.parametrize("design", DESIGNS)
def test_an_experiment_whose_index_is_exact(design):
    frame, terms, groups, weights = DESIGNS[design]
    built = dense.experiment_alone(frame, terms, weights, estimand="regression")
    oracle = dense.coefficient(terms, frame, "A", "Y", groups, weights)
    result = built.fit(groups=groups and {"experimental": groups})
    assert_inference(result, "A", oracle.estimate, oracle.variance, oracle.df)


@pytest.mark.parametrize("design", ["weights", "weighted pairs of clusters"])
def test_units_that_are_deleted_a_few_at_a_time(design, monkeypatch):
    for module in ("clusters", "jackknife"):
        monkeypatch.setattr(f"proxsurr.core.{module}.BATCH_CELLS", 100)
    test_a_bridge_by_least_squares(design)


def test_matched_pairs_give_the_paired_t_test():
    result = dense.experiment_alone(PAIRS, "A + C(pair)").fit()
    paired = stats.ttest_rel(PAIRS.Y[1::2], PAIRS.Y[::2])
    assert_allclose(result.conf_int().loc["A"], paired.confidence_interval(), rtol=1e-7)


@pytest.mark.parametrize("design", ["rows", "weights", "clusters", "weighted clusters"])
def test_a_contrast_has_its_own_scale(design):
    frame, terms, groups, weights = DESIGNS[design]
    index = ps.fit_index(f"Y ~ {terms}", observational=frame, groups=groups, weights=weights)
    contrast, x = np.array([0, 1, -2.0]), dense.matrix(terms, frame)
    oracle = dense.jackknife(x, frame.Y, contrast, frame.get(groups), frame.get(weights))
    found = index.t_test("A - 2 * X")
    assert_allclose(np.ravel(found.sd) ** 2, oracle.variance, rtol=1e-7)
    critical = np.ptp(found.conf_int()) / 2 / np.sqrt(oracle.variance)
    assert critical <= stats.t.ppf(0.975, oracle.df / 3)


def test_a_contrast_has_no_more_than_its_degrees_of_freedom():
    for design, contrast in (("rows", [-1.2, 0, 0.7]), ("clusters", [0, 1, -2.0])):
        frame, terms, groups, _ = DESIGNS[design]
        found = ps.fit_index(f"Y ~ {terms}", observational=frame, groups=groups).t_test(contrast)
        x = dense.matrix(terms, frame)
        oracle = dense.jackknife(x, frame.Y, np.array(contrast), frame.get(groups))
        critical = np.ptp(found.conf_int()) / 2 / np.sqrt(oracle.variance)
        assert critical >= stats.t.ppf(0.975, oracle.df) * (1 - 1e-7)


def test_interactions_carry_the_averaging_over_the_covariates():
    frame = trial([1] * 200, np.arange(200) % 2).assign(Y=lambda f: f.Y + 8 * f.A * f.X)

    x, y = dense.matrix("A * X", frame), frame.Y.to_numpy()

    def average(kept):
        return np.linalg.lstsq(x[kept], y[kept], rcond=None)[0] @ [0, 1, 0, x[kept, 2].mean()]

    estimate = average(slice(None))
    changes = [average(frame.index != row) - estimate for row in frame.index]
    result = dense.experiment_alone(frame, "A * X").fit()
    assert_allclose(result.params, estimate)
    assert_allclose(result.bse, np.linalg.norm(changes), rtol=0.01)


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("weighted", [False, True])
def test_many_units_are_corrected_to_first_order(size, weighted):
    """Six treated units are deleted exactly, and the others' leverages are under 0.01."""
    count = 5200
    frame = trial([size] * count, np.arange(count) < 6)
    weights = frame.w.to_numpy() if weighted else np.ones(len(frame))
    options = {"groups": "site" if size > 1 else None, "weights": "w" if weighted else None}
    index = ps.fit_index("Y ~ A + X", observational=frame, **options)
    q, r = np.linalg.qr(dense.matrix("A + X", frame) * np.sqrt(weights)[:, None])
    y, blocks = frame.Y.to_numpy() * np.sqrt(weights), q.reshape(count, size, 3)
    inverses = np.linalg.inv(np.eye(size) - blocks @ blocks.swapaxes(1, 2))
    for name, a in zip(["A", "X"], np.linalg.solve(r, q.T)[1:], strict=True):
        c = (inverses @ a.reshape(count, size, 1)).ravel()
        scores = (c * (y - q @ (q.T @ y))).reshape(count, size).sum(axis=1)
        # M is diag(c'Wc) + U S U', which spares the test a matrix of 5,200 by 5,200.
        own = (c**2 * weights).reshape(count, size).sum(axis=1)
        u = (c[:, None] * np.hstack([q, q * weights[:, None]])).reshape(count, size, 6).sum(axis=1)
        s = np.block([[(q.T * weights) @ q, -np.eye(3)], [-np.eye(3), np.zeros((3, 3))]])
        low_rank, cycle = np.sum((u @ s) * u, axis=1), s @ u.T @ u
        trace = np.sum(own + low_rank)
        squares = own @ own + 2 * own @ low_rank + np.trace(cycle @ cycle)
        expected = np.sqrt(scores @ scores * (a**2 @ weights) / trace)
        assert_allclose(index.bse[name], expected, rtol=0.002)
        # For clusters, a bound stands in for the squares of those that are not deleted.
        least = 0.99 if size == 1 else 0.5
        assert least < index.dfs[name] / (trace**2 / squares) < 1.01


def two_samples(exp, obs, proxy=False, groups=None, weights=None):
    """Each sample's jackknife. With a proxy, the bridge's terms are projected once."""
    terms, instruments = ("S + X + W", "S + X + Z") if proxy else ("S + X", "S + X")
    root = np.sqrt(obs[weights].to_numpy())[:, None] if weights else 1.0
    h, z, y = dense.matrix(terms, obs), dense.matrix(instruments, obs), obs[["Y"]].to_numpy()
    projected = z @ np.linalg.lstsq(z * root, h * root, rcond=None)[0]
    bridge = np.linalg.lstsq(projected * root, y * root, rcond=None)[0]
    moved = [
        dense.coefficient("A + X", exp.assign(term=term), "A", "term", groups, weights).estimate
        for term in dense.matrix(terms, exp).T
    ]
    indexed = exp.assign(index=dense.matrix(terms, exp) @ bridge)
    outcome = (y + (projected - h) @ bridge)[:, 0]
    return (
        dense.coefficient("A + X", indexed, "A", "index", groups, weights),
        dense.jackknife(projected, outcome, np.array(moved), obs.get(groups), obs.get(weights)),
    )


RECORDS = trial([9, 2, 5, 14] * 4, [0] * 16, seed=1).drop(columns="A")
TRIAL = trial([3, 8, 5] * 5, np.arange(15) % 2, seed=2)


@pytest.mark.parametrize("proxy", [False, True])
@pytest.mark.parametrize(("groups", "weights"), [(None, None), ("site", None), ("site", "w")])
def test_two_samples_combine_by_welch(proxy, groups, weights):
    obs = RECORDS.assign(site=RECORDS.site + 100)
    formula = "Y ~ S + X | W" if proxy else "Y ~ S + X"
    built = model(TRIAL, obs, formula, weights=weights, estimand="regression")
    result = built.fit(groups=groups, weak_robust=False)
    parts = two_samples(TRIAL, obs, proxy, groups, weights)
    variance, df = dense.welch(*parts)
    assert_allclose([result.params.A, result.bse.A**2], [parts[0].estimate, variance], rtol=1e-7)
    # The bridge's part is a contrast of its coefficients, whose degrees of freedom are not exact.
    least = dense.welch(parts[0], parts[1]._replace(df=max(parts[1].df / 4, 1)))[1]
    assert least < result.dfs.A <= df


def test_welch_is_exact_when_one_surrogate_carries_the_effect():
    result = model(TRIAL, RECORDS, "Y ~ S", effect="A").fit()
    bridge, moved = dense.coefficient("S", RECORDS, "S"), dense.coefficient("A", TRIAL, "A", "S")
    variance, df = dense.welch(
        moved._replace(changes=moved.changes * bridge.estimate),
        bridge._replace(changes=bridge.changes * moved.estimate),
    )
    assert_inference(result, "A", bridge.estimate * moved.estimate, variance, df)


@pytest.mark.parametrize("shift", [0, 6])
@pytest.mark.parametrize("weights", [None, "w"])
def test_a_cluster_in_both_samples_is_deleted_from_both(shift, weights):
    obs = RECORDS.assign(site=RECORDS.site + shift)
    built = model(TRIAL, obs, "Y ~ S + X", weights=weights, estimand="regression")
    result = built.fit(groups="site")
    parts = two_samples(TRIAL, obs, False, "site", weights)
    ours, theirs = (np.sqrt(part.scale) * part.changes for part in parts)
    variance, apart = np.sum(ours.add(theirs, fill_value=0) ** 2), dense.welch(*parts)
    assert abs(variance / apart[0] - 1) > 1e-3
    assert_allclose(result.bse.A**2, variance, rtol=1e-7)
    assert 1 < result.dfs.A < apart[1]


@pytest.mark.parametrize(
    ("count", "groups", "weights"), [(60, "site", "w"), (5200, None, "w"), (5200, "site", None)]
)
def test_dask_gives_the_correction_of_pandas(count, groups, weights):
    """Rows are shuffled, so that the clusters span the partitions as well as the samples."""
    dd = pytest.importorskip("dask.dataframe")
    frames = [
        trial([40, *[2] * (count - 1)], np.arange(count) % 4 == 0, seed)
        .sample(frac=1, random_state=seed)
        .reset_index(drop=True)
        for seed in (0, 1)
    ]
    expected, found = (
        model(*given, weights=weights, estimand="regression").fit(groups=groups)
        for given in (frames, [dd.from_pandas(frame, npartitions=3) for frame in frames])
    )
    for ours, theirs in ((found, expected), (found.bridge, expected.bridge)):
        assert_allclose(ours.dfs, theirs.dfs, rtol=1e-7)
        assert_allclose(ours.bse, theirs.bse, rtol=1e-7)
    assert_allclose(found.conf_int(), expected.conf_int(), rtol=1e-6)


def test_a_first_stage_that_shares_its_pass_keeps_its_own_degrees_of_freedom():
    frame = trial([1] * 5200, np.zeros(5200, dtype=int))
    frame["Z"] = 1 * (frame.index < 40)
    frame["W"] += 0.5 * frame.Z
    alone = ps.fit_index("W ~ S + Z", observational=frame)
    index = ps.fit_index("Y ~ S | W", instruments="Z", observational=frame)
    assert pytest.approx(39, rel=0.05) == alone.dfs.Z
    assert index.first_stage.loc["W", "pvalue"] == pytest.approx(alone.pvalues.Z, rel=1e-6, abs=0)


def test_a_row_that_nearly_fits_itself_has_the_same_degrees_of_freedom_in_any_order():
    """Its leverage is 1e-7 short of one, so its square cancels to rounding in tr M^2."""
    frame = ROWS.assign(X=ROWS.X.mask(ROWS.index == 3, 1e4))
    shuffled = (frame.sample(frac=1, random_state=seed) for seed in range(8))
    dfs = [ps.fit_index("Y ~ S + X", observational=own).dfs.X for own in shuffled]
    assert_allclose(dfs, 1, rtol=1e-3)


@pytest.mark.parametrize("times", [1.001, 1.02, 1.3, 3])
def test_a_mix_of_the_effect_and_the_control_mean_keeps_most_of_the_effect_s_df(times):
    """In `mixed`, A's coefficient is the treated mean less so many `times` the control's."""
    mixed = PAIRS.assign(U=1 + (times - 1) * PAIRS.A)
    mixed["site"] = np.minimum(PAIRS.index // 4 * 2, 12) + PAIRS.A
    fit = dense.experiment_alone(mixed, "A").fit(groups={"experimental": "site"})
    found = fit._with_baseline.estimate.combine(np.array([[1 - times, 1]])).dfs[0]
    exact = dense.coefficient("0 + A + U", mixed, "A", "Y", "site", None).df
    assert exact / min(times**2, 1.4) <= found <= exact


def test_a_joint_test_with_few_degrees_of_freedom_is_bonferronis():
    arm = np.repeat([0, 1, 2, 3], [16, 5, 5, 5])
    frame = trial(np.resize([200, 30, 10, 5, 5], 31), arm > 0)
    frame["A"] = arm[frame.site]
    fit = ps.fit_index("Y ~ S", observational=trial([1] * 5000, [0] * 5000, 1)).estimate(
        frame, treatment="A", control=0, groups="site"
    )
    assert fit.wald_test(np.eye(3)).pvalue == pytest.approx(min(3 * fit.pvalues.min(), 1))
