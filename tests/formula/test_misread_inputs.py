"""Text that matches nothing, ids that are placeholders or respelled, and Python's own traps."""

import pickle

import numpy as np
import pandas as pd
import pytest
from input_checks import EXP, OBS, assert_by_hand, assert_refused, assert_same, both, fit
from models import model

import proxsurr as ps


@pytest.fixture(scope="module")
def frames():
    def draw(n, rng):
        u, x, noise = rng.normal(size=(3, n))
        a, k = rng.integers(2, size=n), rng.integers(1, 5, n)
        s, w, z = np.array([a + u + x, u, u]) + rng.normal(size=(3, n))
        columns = {"A": a, "X": x, "S": s, "W": w, "Z": z, "Y": s + u + k + noise, "k": k}
        return pd.DataFrame(columns).assign(
            reg=rng.choice(["north", "south", "east"], n),
            b=x > 0,
            ym=202000 + k,
            site=np.arange(n) % 30,
        )

    rng = np.random.default_rng(0)
    return [draw(300, rng), draw(400, rng)]


def with_term(frames, term, **options):
    return fit(frames, f"Y ~ S + X + {term} | W", **options)


NORTH = ["I(reg == 'north')", "C('north' != reg)", "reg.isin(['north', 'west'])"]


@pytest.mark.parametrize("term", NORTH)
def test_a_compared_label_must_not_go_by_another_name(frames, term):
    exp, obs = frames
    short = [frame.assign(reg=frame.reg.str[0]) for frame in frames]
    assert_refused(lambda: with_term([short[0], obs], term), EXP, "'north'", "'n'")
    assert_refused(lambda: with_term(short, term), OBS, "'north'", "'n'")
    assert_refused(lambda: with_term([exp, obs], term).predict(short[0]), "'north'", "'n'")


@pytest.mark.parametrize("renamed", [{"north": "south"}, {"east": "centre"}])
def test_an_experiment_may_lack_the_compared_label_or_have_another(frames, renamed):
    frames = [frames[0].replace({"reg": renamed}), frames[1]]
    result = with_term(frames, NORTH[0])
    assert_by_hand(result, frames, lambda f: [f.S, f.X, f.reg == "north"])


@pytest.mark.parametrize(
    "term, remedy",
    [
        ("C(ym.astype(str).str[-2:])", "ym.astype(int)"),
        ("I(k.astype(str) == '2')", "k.astype(int)"),
        ("k.map(lambda v: len(f'{v}') * v)", "k.astype(int)"),
        ("I(b.astype(str) == 'True')", "b.astype(bool)"),
        ("I(k == '2')", "only numbers"),
        ("k.isin(['1', '2'])", "only numbers"),
        ("I(k > 1 & b)", "(a > 0) & (b > 0)"),
        ("I(b | 1 < k)", "(a > 0) & (b > 0)"),
        ("I(X \u2212 k)", "minus"),
        ("`k`", "Q("),
        ("I(reg == \u201cnorth\u201d)", "curly"),
        ("reg.map({'north': 1, 'south': 2})", "List every value"),
        ("I(k in [1, 2])", ".isin("),
        ("I(1 < k < 4)", "(a < x) & (x < b)"),
        ("max(X, 0)", "np.maximum"),
    ],
)
def test_a_misread_term_is_refused_with_its_remedy(frames, term, remedy):
    assert_refused(lambda: with_term(frames, term), remedy)


@pytest.mark.parametrize(
    "term, columns",
    [
        ("C(ym.astype(int).astype(str).str[-2:])", lambda f: [f.k == k for k in (2, 3, 4)]),
        ("C(k.astype(str))", lambda f: [f.k == k for k in (2, 3, 4)]),
        ("I(b.astype(bool).astype(str) == 'True')", lambda f: [f.b]),
        ("I(k.pow(40) / 4.0**40)", lambda f: [(f.k / 4) ** 40]),
        ("I(reg > 'm')", lambda f: [f.reg != "east"]),
        ("I((k > 1) & b)", lambda f: [(f.k > 1) & f.b]),
    ],
)
def test_their_sound_neighbours_work(frames, term, columns):
    assert_by_hand(with_term(frames, term), frames, lambda f: [f.S, f.X, *columns(f)])


@pytest.mark.parametrize("lost", ["NULL", "NA", "N/A", "#N/A", "#REF!", "-", "\\N", "?"])
def test_a_placeholder_is_no_cluster(frames, lost):
    spoiled = both(frames, site=lambda f: ("s" + f.site.astype(str)).mask(f.site < 5, lost))
    assert_refused(lambda: fit(spoiled, groups="site"), "'site'", repr(lost), "missing value")


def test_na_among_letter_codes_is_a_cluster(frames):
    codes = np.array([first + second for first in "LMNOPQ" for second in "ABCDE"])
    coded = both(frames, site=lambda f: codes[f.site])
    assert_same(fit(coded, groups="site"), fit(frames, groups="site"))


def test_a_placeholder_is_no_treated_arm(frames):
    exp, obs = frames
    signs = exp.assign(A=np.where(exp.A, "+", "-"))
    assert_same(fit([signs, obs], control="-"), fit(frames))
    spoiled = signs.assign(A=signs.A.mask(exp.site < 3, "."))
    assert_refused(lambda: fit([spoiled, obs], control="-"), EXP, "'.'", "missing value")


@pytest.mark.parametrize(
    "first, second",
    [
        ("5,000", 5000),
        ("5 000", "5000"),
        ("50,0", 50),
        ("5,5", 5.5),
        ("'50", "50"),
        ("Mary's", "Mary\u2019s"),
        ("Mary's", "Mary\u2019s".encode().decode("cp1252")),
        ("São", "São".encode().decode("latin-1")),
        ("a-b", "a\u2013b"),
        (3 * 0.1, 3 / 10),
    ],
)
def test_one_cluster_in_two_spellings_is_refused(frames, first, second):
    spelled = [
        frame.assign(site=frame.site.astype(object).mask(frame.site == 0, label))
        for frame, label in zip(frames, (first, second), strict=True)
    ]
    assert_refused(lambda: fit(spelled, groups="site"), repr(first), repr(second))


def test_ids_joined_by_a_comma_stay_apart(frames):
    pairs = np.array([f"{school},{room}" for school in (1, 11, 111) for room in range(10, 0, -1)])
    joined = both(frames, site=lambda f: pairs[f.site])
    assert_same(fit(joined, groups="site"), fit(frames, groups="site"))


def test_a_column_in_the_index_is_pointed_out(frames):
    indexed = [frame.set_index(["site", "k"]) for frame in frames]
    assert_refused(lambda: fit(indexed, groups="site"), "'site'", "reset_index()")


def test_a_pickle_leaves_out_unused_categories(frames):
    kind = pd.CategoricalDtype(["south", "withdrawn", "north", "east"])
    built = model(*both(frames, reg=lambda f: f.reg.astype(kind)), "Y ~ S + X + reg | W")
    stored = pickle.dumps(built)
    assert b"withdrawn" not in stored
    assert_same(pickle.loads(stored).fit(), built.fit())
    assert b"withdrawn" not in pickle.dumps(built.fit())


@pytest.mark.parametrize(
    "test", ["eq('north')", "ne('north')", "str.startswith('nor')", "str.contains('orth')"]
)
def test_methods_that_compare_text_are_checked_too(frames, test):
    exp, obs = frames
    respelled = [exp.assign(reg=exp.reg.str.upper()), obs]
    assert_refused(lambda: with_term(respelled, f"I(reg.{test})"), EXP, "'north'", "'NORTH'")
    result = with_term(frames, f"I(reg.{test})")
    assert_by_hand(result, frames, lambda f: [f.S, f.X, f.reg == "north"])


def test_a_term_may_list_both_spellings(frames):
    frames = [frames[0].replace({"reg": {"north": "N"}}), frames[1]]
    result = with_term(frames, "I(reg.isin(['north', 'N']))")
    assert_by_hand(result, frames, lambda f: [f.S, f.X, f.reg.isin(["north", "N"])])


@pytest.mark.parametrize("place", ["first", "last", "before a blank row"])
def test_a_row_of_totals_is_refused(frames, place):
    exp, obs = frames
    totals = obs[["S", "X", "W", "Z", "Y"]].sum().round(3).to_frame().T
    parts = [totals, obs] if place == "first" else [obs, totals]
    parts += [totals * np.nan] if "blank" in place else []
    with pytest.raises(ps.ProxsurrError, match="row of totals"):
        model(exp, pd.concat(parts, ignore_index=True)).fit()


@pytest.mark.parametrize("way", ["%d %b %Y", "%m/%d/%Y"])
@pytest.mark.parametrize("option", ["groups", "absorb"])
def test_one_date_written_in_two_ways_is_refused(frames, way, option):
    exp, obs = frames
    days = pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta(np.arange(len(exp)) % 30, "D"))

    def fitted(labels):
        chosen, frame = {option: {"experimental": "day"}}, exp.assign(day=labels)
        return model(frame, obs, absorb=chosen.get("absorb")).fit(groups=chosen.get("groups"))

    iso, other = days.dt.strftime("%Y-%m-%d"), days.dt.strftime(way)
    assert np.allclose(fitted(iso.where(days.dt.day > 9, other)).bse, fitted(iso).bse)
    with pytest.raises(ps.ProxsurrError, match="Make the spellings agree"):
        fitted(iso.where(days.index > 40, other))


def test_weights_that_are_text_are_shown_by_what_cannot_be_read(frames):
    exp, obs = frames
    weights = np.where(np.arange(len(exp)) == 77, "#DIV/0!", "2.5")
    with pytest.raises(ps.ProxsurrError, match="'#DIV/0!'"):
        model(exp.assign(w=weights), obs, weights={"experimental": "w"}).fit()


def test_a_blank_row_changes_no_treatment_effect(frames):
    def estimate(frame):
        return ps.TreatmentEffect.from_formula("Y ~ X", treatment="A", data=frame).fit(repeats=1)

    exp = frames[0]
    assert np.allclose(estimate(exp.reindex(range(len(exp) + 1))).params, estimate(exp).params)


def test_signs_that_nearly_cancel_are_no_row_of_totals(frames):
    index = ps.fit_index("Y ~ S", observational=frames[1])
    assert index.predict(pd.DataFrame({"S": [1] + [-1, 1] * 49 + [1]})).notna().all()
