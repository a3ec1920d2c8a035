"""The back-test against each experiment's own regressions, and its moment written out."""

import pickle

import dense
import numpy as np
import pandas as pd
import pytest
from launches import assert_same, figures, index_of, people, repeated
from matplotlib.figure import Figure
from models import exact_index
from scipy import stats

import proxsurr as ps

MOVES = np.linspace(-1.5, 1.5, 14)
past, index = people(2800, 1, MOVES), index_of()


def backtest(data=past, **options):
    return index.backtest(data, treatment="A", by="test", **options)


result = backtest()


def by_hand(data, formula="A", groups=None):
    """The predicted and observed effects (2, m), and their noise (2, 2, m), by polarisation."""
    data = data.assign(P=index.predict(data)).eval("D = Y - P")
    found = []
    for _, own in data.groupby("test"):
        fits = [dense.coefficient(formula, own, "A", name, groups) for name in "PYD"]
        found.append([[fit.estimate, fit.variance] for fit in fits])
    (predicted, observed, _), (of_p, of_y, of_gap) = np.transpose(found)
    shared = (of_p + of_y - of_gap) / 2
    return np.array([predicted, observed]), np.array([[of_p, shared], [shared, of_y]])


@pytest.mark.parametrize(("formula", "groups"), [("A", None), ("A + X", None), ("A", "site")])
def test_the_slope_subtracts_the_shared_noise(formula, groups):
    found = backtest(effect=formula, groups=groups)
    effects, noise = by_hand(past, formula, groups)
    true = np.cov(effects) - noise.mean(axis=2)
    assert_same(found.table[["predicted", "observed"]].T, effects)
    assert_same(found.params["slope"], true[0, 1] / true[0, 0])
    assert_same(found.naive_slope, np.polyfit(*effects, 1)[0])


def test_the_error_is_net_of_noise():
    data = past.assign(Y=past.Y + past.A * (past.test % 2))
    found, ((predicted, observed), noise) = backtest(data), by_hand(data)
    of_gap = noise[0, 0] + noise[1, 1] - 2 * noise[0, 1]
    assert_same(found.mean_error, np.mean(observed - predicted))
    assert_same(found.error**2, np.mean((observed - predicted) ** 2 - of_gap))


def test_the_errors_interval_inverts_the_noncentral_chi_square():
    data = past.assign(Y=past.Y + past.A * (past.test % 2))
    found, ((predicted, observed), noise) = backtest(data, alpha=0.1), by_hand(data)
    of_gap = noise[0, 0] + noise[1, 1] - 2 * noise[0, 1]
    unit = of_gap @ of_gap / of_gap.sum()
    centres = len(MOVES) * np.square(found.error_interval) / unit
    tails = stats.ncx2.sf(np.sum((observed - predicted) ** 2) / unit, of_gap.sum() / unit, centres)
    np.testing.assert_allclose(tails, [0.05, 0.95], rtol=1e-6)
    assert 0 < found.error_interval[0] < np.sqrt(0.5) < found.error_interval[1]
    assert "Its 95% interval" in str(found.summary())


def test_a_right_index_shows_no_error():
    low, high = result.error_interval
    assert low == 0 and result.error < high


def test_a_right_index_shows_no_error_with_two_treated_clusters():
    """HC1 is about half of such an arm's noise, and the other half would pass for an error."""
    shown, cluster = 0, np.arange(30 * 12).repeat(3)
    for seed in range(20):
        rng, arm = np.random.default_rng(seed), 1 * (cluster % 12 < 2)
        s = arm * rng.standard_normal(30)[cluster // 12] + rng.standard_normal(len(arm))
        y = s + rng.standard_normal(30 * 12)[cluster]
        frame = pd.DataFrame({"test": cluster // 12, "cluster": cluster, "A": arm, "S": s, "Y": y})
        found = exact_index().backtest(frame, treatment="A", by="test", groups="cluster")
        shown += found.error_interval[0] > 0
    assert shown <= 3


def test_the_interval_tells_a_right_index_from_a_useless_one():
    useless = backtest(past.assign(Y=past.Y - past.A * MOVES[past.test]))
    (low, high), (lowest, highest) = result.conf_int().iloc[0], useless.conf_int().iloc[0]
    assert lowest < 0 < highest < 1
    assert 0 < low < 1 < high
    assert result.t_test(f"slope = {low}").pvalue == pytest.approx(0.05, abs=1e-4)


def test_a_slope_is_kept_if_either_of_two_tests_keeps_it():
    (effects, noise), count = by_hand(past), len(MOVES)
    centred = effects - effects.mean(axis=1, keepdims=True)
    products = centred[:, None] * centred - noise * (1 - 1 / count)
    total, squares = products.sum(axis=2), centred[0] ** 2
    unexplained = max(total[1, 1] - total[0, 1] ** 2 / total[0, 0], 0) / (count - 2)
    means = past.groupby(["A", "test"])[["S", "X", "W"]].mean()
    gaps, covariance = means.loc[1] - means.loc[0], index.cov_params().iloc[1:, 1:]
    left = products[0, 1] - total[0, 1] / total[0, 0] * products[0, 0]
    spread = np.sum((left / (1 - squares / squares.sum() - 1 / count)) ** 2)
    carrying = np.sqrt(np.prod([w.sum() ** 2 / (w @ w) for w in (squares, squares**2)]))
    of_bridge = ((gaps - gaps.mean()) @ covariance @ (gaps - gaps.mean()).T).to_numpy()
    share = centred[0] @ of_bridge @ centred[0] / squares.sum() / np.trace(of_bridge)
    for slope in (0, 0.9, 1.1):
        residual = np.array([-slope, 1])
        terms, of_noise = residual @ products[0], np.einsum("a,abj,b->j", residual, noise, residual)
        normal = squares @ (unexplained + of_noise) + np.sum((residual @ noise[0]) ** 2)
        loadings = (
            centred[1] - (2 * slope + share * terms.sum() / squares.sum()) * centred[0]
        ) @ gaps
        errors = np.sqrt(np.array([spread, normal]) + loadings @ covariance @ loadings)
        expected = 2 * stats.t.sf(abs(terms.sum()) / errors, [carrying, count - 2])
        assert result.t_test(f"slope = {slope}").pvalue == pytest.approx(expected.max(), rel=0.02)


def test_large_experiments_on_an_imprecise_index_give_one_over_its_slope_s_interval():
    s, arm = np.sin(np.arange(200)), np.arange(20_000) % 2
    history = pd.DataFrame({"S": s, "Y": s + 4.5 * np.cos(2.3 * np.arange(200))})
    rough, test = ps.fit_index("Y ~ S", observational=history), np.arange(20_000) // 100
    moved = arm * np.linspace(-1, 1, 200)[test] + 1e-3 * np.sin(np.arange(20_000))
    frame = pd.DataFrame({"A": arm, "test": test, "S": moved, "Y": moved})
    assert 2.2 < rough.tvalues.S < 3.9
    ends = rough.params.S + np.array([1, -1]) * stats.t.ppf(0.975, 200) * rough.bse.S
    found = rough.backtest(frame, treatment="A", by="test").conf_int().iloc[0]
    assert list(1 / found) == pytest.approx(list(ends), abs=0.01)


def test_no_effects_give_no_verdict():
    found = backtest(people(2800, 1, np.zeros(14)))
    assert found.naive_slope > 0.5
    assert np.isinf(found.conf_int()).all(axis=None)
    assert "vary too little" in str(found.summary())


def test_decisions_follow_the_intervals():
    found = backtest(alpha=0.3)
    table, own = found.table, index.estimate(past, treatment="A", by="test")
    assert_same(table[["predicted_lower", "predicted_upper"]], own.conf_int(0.3))
    launches = [table[f"{name}_lower"] > 0 for name in ("predicted", "observed")]
    assert_same(found.decisions, pd.crosstab(*launches).iloc[::-1, ::-1])
    assert_same(found.agreement, np.mean(launches[0] == launches[1]))


def test_rows_and_experiments_without_the_outcome_are_left_out():
    data = past.assign(Y=past.Y.mask((past.test == 3) | (past.X > 1)))
    found = backtest(data)
    assert list(found.reasons.index) == ["A:test[3]"]
    assert_same(figures(found), figures(backtest(data.dropna())))
    assert found.decisions.sum(axis=None).sum() == 13
    assert len(ps.plot_backtest(found, ax=Figure().subplots()).lines[0].get_xdata()) == 13


def test_arms_that_share_a_control_share_its_noise():
    data = people(3000, 2, MOVES[::3], arms=3)
    data["P"] = index.predict(data)
    arms = data.groupby(["test", "A"])[["P", "Y"]]
    means = arms.mean().to_numpy().reshape(5, 3, 2)
    effects = (means[:, 1:] - means[:, :1]).reshape(10, 2)
    sizes = arms.size().to_numpy().reshape(5, 3, 1)
    jackknife = arms.cov()["P"].to_numpy().reshape(5, 3, 2) / (sizes - 1)
    true_variance, expected = (1 / own[:, :1] + 1 / own[:, 1:] for own in (sizes, sizes - 1))
    scales = true_variance / expected
    variances = np.sum(scales * (jackknife[:, :1] + jackknife[:, 1:]), axis=(0, 1))
    shared = 2 * np.sum(np.sqrt(scales.prod(axis=1)) * jackknife[:, 0], axis=0)
    true = 9 * np.cov(effects.T)[0] - variances + (variances + shared) / 10
    assert_same(backtest(data, control=0).params["slope"], true[1] / true[0])


def test_the_experiments_column_keeps_its_labels_under_any_name():
    found = index.backtest(past.assign(observed=past.test), treatment="A", by="observed")
    assert list(found.table["observed (by)"]) == list(range(14))
    assert_same(found.table["observed"], result.table["observed"])


def test_counts():
    assert_same(figures(backtest(freq_weights="count")), figures(backtest(repeated(past))))


def test_refusals():
    with pytest.raises(ps.ProxsurrError, match="at least 3 experiments"):
        backtest(past.query("test < 2"))
    with pytest.raises(ps.ProxsurrError, match="'Y'"):
        backtest(past.drop(columns="Y"))
    with pytest.raises(ps.ProxsurrError, match="results of backtest"):
        ps.plot_backtest(index)


def test_it_goes_in_tables_and_pickles_without_rows():
    assert_same(ps.compare([result]).as_frame()["estimate"], result.params)
    content = pickle.dumps(
        backtest(past.assign(site="secret" + past.site.astype(str)), groups="site")
    )
    assert b"secret" not in content
    assert past.Y.iloc[0].tobytes() not in content
    assert pickle.loads(pickle.dumps(result)).table.equals(result.table)


def test_the_plot_has_the_effects_their_intervals_and_two_lines():
    ax, table = ps.plot_backtest(result, ax=Figure().subplots()), result.table
    points, diagonal, line = (own.get_xydata() for own in ax.lines)
    assert_same(points, table[["predicted", "observed"]])
    assert_same(*diagonal.T)
    assert_same(np.polyfit(*line.T, 1)[0], result.params["slope"])
    assert_same(np.interp(table["predicted"].mean(), *line.T), table["observed"].mean())
    across, upright = (np.array(own.get_segments()) for own in ax.collections)
    assert_same(across[:, :, 0], table[["predicted_lower", "predicted_upper"]])
    assert_same(upright[:, :, 1], table[["observed_lower", "observed_upper"]])


def test_segments_of_an_experiment_share_its_error():
    # A direct effect of its own moves all of an experiment's segments alike.
    direct = np.random.default_rng(0).normal(0, 1, len(MOVES))
    data = people(28_000, 2, MOVES)
    data = data.assign(Y=data.Y + data.A * direct[data.test], site=data.site % 8)
    whole, split = backtest(data), index.backtest(data, treatment="A", by=["test", "site"])
    assert split.title == whole.title
    assert np.ptp(split.conf_int().to_numpy()) == pytest.approx(
        np.ptp(whole.conf_int().to_numpy()), rel=0.15
    )
    with pytest.raises(ps.ProxsurrError, match="there are 1, by the labels of 'test'"):
        index.backtest(data[data.test == 0], treatment="A", by=["test", "site"])


def test_an_outcome_in_percent_does_not_suit_a_binomial_index():
    with pytest.raises(ps.ProxsurrError, match="between 0 and 1"):
        index_of("R ~ S", family="binomial").backtest(
            past.assign(R=100 * past.R), treatment="A", by="test"
        )


def test_a_segment_that_the_treatment_moves_gets_a_warning_and_a_note():
    moved = past.assign(active=past.S > 0)
    with pytest.warns(UserWarning, match="'active' differs between the arms") as caught:
        found = index.backtest(moved, treatment="A", by=["test", "active"])
    assert caught[0].filename == __file__
    assert "'active' differs between the arms" in " ".join(str(found.summary()).split())
