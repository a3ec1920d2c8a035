"""A float32 that prints as 3.2 is 3.2 wherever it is compared."""

import numpy as np
import pandas as pd
import pytest
from input_checks import assert_by_hand, assert_same, both, fit
from models import samples

import proxsurr as ps
from proxsurr.formula.decimals import widened

CLEAN = both(samples(300), gpa=lambda f: (30 + f.site % 5) / 10)


def narrowed(frame, dtype="float32"):
    return frame.astype({"gpa": dtype})


@pytest.mark.parametrize("dtype", ["float32", "float16", "Float32", "float[pyarrow]"])
@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("I(gpa > 3.2)", lambda f: f.site % 5 > 2),
        ("I(gpa >= 3.1)", lambda f: f.site % 5 >= 1),
        ("gpa.isin([3.1, 3.3])", lambda f: f.site % 5 % 2),
        ("pd.cut(gpa, [0, 3.2, 4])", lambda f: f.site % 5 > 2),
    ],
)
def test_comparisons(dtype, term, column):
    found = fit([narrowed(frame, dtype) for frame in CLEAN], f"Y ~ S + X + {term} | W")
    assert_by_hand(found, CLEAN, lambda f: [f.S, f.X, column(f)])


def test_a_stata_file(tmp_path):
    narrowed(CLEAN[1]).to_stata(tmp_path / "records.dta")
    formula = "Y ~ S + X + gpa + I(gpa > 3.2) | W"
    assert_same(
        fit([CLEAN[0], pd.read_stata(tmp_path / "records.dta")], formula), fit(CLEAN, formula)
    )


@pytest.mark.parametrize("term", ["I(gpa >= cut)", "I(gpa >= cuts[0])"])
@pytest.mark.parametrize("number", [np.float32, float])
def test_a_cutoff_taken_from_the_column(term, number):
    exp, obs = map(narrowed, CLEAN)
    cut = number(obs.gpa.median())
    cuts = np.array([cut])
    found = ps.ProximalSurrogateIndex.from_formula(
        f"Y ~ S + X + {term} | W",
        instruments="Z",
        treatment="A",
        effect="A + X",
        experimental=exp,
        observational=obs,
    ).fit()
    assert float(cuts[0]) > 3.2
    assert_by_hand(found, CLEAN, lambda f: [f.S, f.X, f.site % 5 >= 2])


@pytest.mark.parametrize(
    "convert",
    [narrowed, lambda f: narrowed(narrowed(f), "category"), lambda f: narrowed(narrowed(f), float)],
)
@pytest.mark.parametrize("which", [0, 1])
def test_levels_that_are_narrow_in_one_frame(which, convert):
    frames = [convert(frame) if i == which else frame for i, frame in enumerate(CLEAN)]
    formula = "Y ~ S + X + C(gpa, levels=[3.4, 3.3, 3.2, 3.1, 3]) | W"
    assert_same(fit(frames, formula), fit(CLEAN, formula))


@pytest.mark.parametrize("control", [0.1, np.float32(0.1), float(np.float32(0.1))])
def test_arms_and_subgroups(control):
    exp = CLEAN[0].assign(A=np.where(CLEAN[0].A, 0.3, 0.1).astype("float32"))
    found = fit([narrowed(exp), CLEAN[1]], control=control, groups="site")
    expected = fit(CLEAN, groups="site")
    assert_same(found, expected)
    pd.testing.assert_series_equal(*(r.subgroup_effects("gpa").params for r in (found, expected)))
    known = [
        r.model.fit_crossfit(propensity={arm: 0.5}, repeats=1).params
        for r, arm in [(found, 0.3), (expected, 1)]
    ]
    np.testing.assert_allclose(*known)


def test_every_short_decimal_comes_back_and_nothing_else_changes_as_float32():
    rng = np.random.default_rng(0)
    digits, exponents = rng.integers(-999_999, 999_999, 20_000), rng.integers(-15, 1, 20_000)
    typed = np.array([float(f"{d}e{e}") for d, e in zip(digits, exponents, strict=True)])
    np.testing.assert_array_equal(widened(typed.astype("float32")), typed)
    others = np.r_[rng.lognormal(0, 15, 20_000), 0, np.nan, np.inf, 2**30].astype("float32")
    np.testing.assert_array_equal(widened(others).astype("float32"), others)
    assert widened(others)[-1] == 2**30
