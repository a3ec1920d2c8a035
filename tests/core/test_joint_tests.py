"""Joint tests whose restrictions all rest on the same few units, against Hotelling's own."""

import re

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from models import exact_index

import proxsurr as ps

COLUMNS = list("PQRST")


def hotelling(rows):
    """Give the p-value that the rows (n, q) have mean zero."""
    (count, size), mean = rows.shape, rows.mean(axis=0)
    squared = count * mean @ np.linalg.solve(np.cov(rows.T), mean)
    return scipy.stats.f.sf(squared * (count - size) / (size * (count - 1)), size, count - size)


def pairs(count=11):
    """Too few pairs for any allowance for skew, with correlated columns."""
    rng = np.random.default_rng(0)
    values = rng.uniform(size=(2 * count, 5)) + rng.uniform(size=(2 * count, 1))
    arm, pair = np.arange(2 * count) % 2, np.arange(2 * count) // 2
    frame = pd.DataFrame(values + 0.3 * arm[:, None], columns=COLUMNS).assign(A=arm, pair=pair)
    return frame, frame[COLUMNS].to_numpy()[1::2] - frame[COLUMNS].to_numpy()[::2]


def test_five_outcomes_in_matched_pairs_get_the_paired_test():
    rng = np.random.default_rng(1)
    records = pd.DataFrame(rng.standard_normal((500, 5)), columns=COLUMNS)
    records = records.assign(**{f"Y{c}": rng.normal(records[c], 1e-5) for c in COLUMNS})
    formula = " + ".join(f"Y{c}" for c in COLUMNS) + " ~ " + " + ".join(COLUMNS)
    frame, gaps = pairs()
    fit = ps.fit_index(formula, observational=records).estimate(frame, treatment="A", absorb="pair")
    test = fit.wald_test(np.eye(5))
    assert test.df_denom == pytest.approx(len(gaps) - 5, rel=1e-4)
    assert test.pvalue == pytest.approx(hotelling(gaps), rel=1e-3)
    assert "np.float64" not in repr(test)


def test_so_do_the_covariates_of_a_balance_table():
    frame, gaps = pairs()
    fit = exact_index().estimate(frame, treatment="A", absorb="pair")
    text = " ".join(fit.balance_table(" + ".join(COLUMNS)).as_text().split())
    assert float(re.search(r"p = (0\.\d+)", text)[1]) == pytest.approx(hotelling(gaps), abs=6e-4)


def test_subgroups_that_share_their_clusters_share_their_degrees_of_freedom():
    rng = np.random.default_rng(2)
    cluster, group = np.divmod(np.arange(16 * 4 * 10) // 10, 4)
    frame = pd.DataFrame({"A": cluster % 2, "S": rng.standard_normal(640), "group": group})
    fit = exact_index().estimate(frame.assign(cluster=cluster), treatment="A", groups="cluster")
    test = fit.subgroup_effects("group").wald_test(np.eye(4))
    assert test.df_denom == pytest.approx(14 - 4 + 1, rel=0.02)


def test_many_arms_rest_on_different_rows_and_keep_more():
    arm = np.arange(100) % 10
    frame = pd.DataFrame({"A": arm, "S": np.random.default_rng(3).standard_normal(100)})
    fit = exact_index().estimate(frame, treatment="A", control=0)
    assert fit.wald_test(np.eye(9)).df_denom > 25


def test_a_cross_fit_with_a_few_clusters_an_arm_falls_back_on_bonferroni():
    rng, cluster = np.random.default_rng(4), np.arange(120) // 10
    frame = pd.DataFrame({"A": cluster % 4, "X": rng.standard_normal(120), "cluster": cluster})
    frame["Y"] = rng.normal(3.0 * (frame["A"] > 0))
    model = ps.TreatmentEffect.from_formula("Y ~ X", treatment="A", control=0, data=frame)
    fit = model.fit(groups="cluster", folds=3, repeats=3)
    assert fit.wald_test(np.eye(3)).pvalue == pytest.approx(3 * fit.pvalues.min())


def test_the_overlap_test_keeps_its_size_with_forty_skewed_rows():
    rejected = []
    for seed in range(600):
        values = np.random.default_rng(seed).lognormal(size=(1040, 4))
        frame = pd.DataFrame(values, columns=list("RSTY")).assign(A=np.arange(1040) % 2)
        fit = ps.fit_index("Y ~ R + S + T", observational=frame[40:])
        test = fit.estimate(frame[:40], treatment="A").overlap_test()
        rejected.append([test.pvalue < 0.05, test.table["pvalue"].iloc[0] < 0.05])
    assert (np.mean(rejected, axis=0) < 0.075).all()
