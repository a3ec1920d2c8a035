"""What must not change a result, and what no formula text may cause."""

import os

import numpy as np
import pandas as pd
from hypothesis import example, given, settings
from hypothesis import strategies as st
from input_checks import assert_same, both, fit
from models import samples

import proxsurr as ps

# Set PROXSURR_FUZZ to a multiple of the usual number of examples for a longer search.
EFFORT = int(os.environ.get("PROXSURR_FUZZ", "1"))

FRAMES = both(samples(200), S=lambda f: f.S.mask(f.index % 37 == 0), flag=lambda f: f.W2 > 0)
MODELS = st.fixed_dictionaries(
    {
        "formula": st.sampled_from(
            [
                "Y ~ S + X + region",
                "Y ~ S * region + X | W",
                "Y ~ bs(S, df=5) + standardize(X) + C(region, Sum) | W",
                "Y ~ cr(S, df=3, constraints='center') + X + I(X**2) + region | W",
            ]
        ),
        "effect": st.sampled_from(["A", "A + X", "A * (X + region)"]),
        "weights": st.sampled_from([None, "weight"]),
        "groups": st.sampled_from([None, "site"]),
    }
)
SEEDS = st.integers(0, 2**32 - 1)


def examples(count):
    return settings(max_examples=count * EFFORT, derandomize=True, deadline=None, database=None)


@examples(15)
@given(MODELS, SEEDS)
def test_row_order(options, seed):
    found = fit([frame.sample(frac=1, random_state=seed) for frame in FRAMES], **options)
    expected = fit(FRAMES, **options)
    np.testing.assert_allclose([found.params, found.bse], [expected.params, expected.bse])
    pd.testing.assert_series_equal(found.predict().sort_index(), expected.predict(), rtol=1e-7)


@examples(15)
@given(MODELS, st.lists(st.integers() | st.floats() | st.text("ab") | st.none(), min_size=1))
def test_index_labels(options, labels):
    frames = [f.set_axis([labels[i % len(labels)] for i in range(len(f))]) for f in FRAMES]
    assert_same(fit(frames, **options), fit(FRAMES, **options))


ORDERS = st.permutations(["east", "north", "south", "unused"])


@examples(15)
@given(MODELS, st.tuples(ORDERS, ORDERS), st.booleans())
def test_level_order(options, orders, ordered):
    frames = [
        frame.assign(region=pd.Categorical(frame.region, order, ordered))
        for frame, order in zip(FRAMES, orders, strict=True)
    ]
    assert_same(fit(frames, **options), fit(FRAMES, **options))


@examples(25)
@given(MODELS, st.fixed_dictionaries(dict.fromkeys([*"SXWZ", "weight"], st.floats(-8, 8))))
def test_column_units(options, exponents):
    frames = [f.assign(**{c: f[c] * 10**e for c, e in exponents.items()}) for f in FRAMES]
    assert_same(fit(frames, **options), fit(FRAMES, **options), 1e-6)


@examples(15)
@given(
    MODELS,
    st.dictionaries(
        st.sampled_from(["C", "I", "Q", "Sum", "np", "bs", "df", "Intercept", "s", "S ", "", 0]),
        st.sampled_from([np.nan, np.inf, None, "1,5", 1j, b"x", pd.Timestamp(0), {}]),
    ),
)
def test_unused_columns(options, extras):
    frames = [
        pd.concat([pd.DataFrame({c: [v] * len(f) for c, v in extras.items()}, f.index), f], axis=1)
        for f in FRAMES
    ]
    assert_same(fit(frames, **options), fit(FRAMES, **options))


# Formulas run as Python, so no text here can spell a name that does anything but compute, and
# no number is large enough for a power of it to take long.
COLUMNS = ["Y", "S", "X", "W", "Z", "A", "W2", "Z2", "region", "flag", "site", "absent"]
CALLS = ["C", "I", "Q", "center", "standardize", "bs", "cr", "cc", "te", "np.log", "np.exp", "abs"]
CONSTANTS = ["0", "1", "2", "0.5", "-1", "'east'", "None", "True", "[0, 1]", "()", "Sum", "np"]
OPERATORS = ["+", "+", "-", "*", ":", "/", "**", "|", "&", ">", "==", ","]
KEYWORDS = ["df=4", "df=", "knots=", "levels=", "degree=", "constraints=", "ddof=", "lower_bound="]
MARKS = [*"()[]{}~^#.='\"\\\n;%@", "if", "else", "not", "in", "lambda", "for"]

RAW = st.text("YSXWZACIQ01 ~|+-*/:^#()[]{}.,='\"\\`$!<>%&@;_\n\t\0é收²\u2212\ud800", max_size=20)
SOUP = st.lists(
    st.sampled_from(COLUMNS + [f"{c}(" for c in CALLS] + CONSTANTS + OPERATORS + KEYWORDS + MARKS),
    max_size=8,
).map(" ".join)
NESTED = st.recursive(
    st.sampled_from(COLUMNS * 2 + CONSTANTS),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from(OPERATORS), inner),
        st.builds("{}({})".format, st.sampled_from(CALLS), inner),
        st.builds("{}({}, {})".format, st.sampled_from(CALLS), inner, inner),
        st.builds("{}({}, df=4)".format, st.sampled_from(CALLS), inner),
        st.builds(
            "{}({}, {}{})".format, st.sampled_from(CALLS), inner, st.sampled_from(KEYWORDS), inner
        ),
        st.builds("[{}]".format, inner),
    ),
    max_leaves=4,
)
PLACES = [
    ("formula", "{}"),
    ("formula", "{} ~ S + X | W"),
    ("formula", "Y ~ S + {} | W"),
    ("formula", "Y ~ S + I({}) | W"),
    ("formula", "Y ~ S + C({})"),
    ("formula", "Y ~ S + X | {}"),
    ("instruments", "{}"),
    ("instruments", "Z + {}"),
    ("effect", "{}"),
    ("effect", "A + {}"),
    ("effect", "A * {}"),
]


@examples(600)
@given(st.sampled_from(PLACES), RAW | SOUP | NESTED)
@example(("formula", "Y ~ S + {}"), "[Z, 2]")
@example(("formula", "Y ~ S + C({})"), "[Z] * Z")
@example(("formula", "Y ~ S + C({})"), "np.exp(X > 0)")
def test_any_text_gives_a_fit_or_our_error(place, text):
    option, template = place
    try:
        result = fit(FRAMES, **{option: template.format(text)})
    except ps.ProxsurrError as error:
        assert str(error).endswith(".")
    else:
        assert np.isfinite([result.params, result.bse]).all()
        assert np.isfinite(result.predict()[result.row_masks["experimental"]]).all()
