"""The groups of a Dask frame share their passes, and each keeps its own result or refusal."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import proxsurr as ps
from proxsurr.core.lockstep import attempt_each, computed

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")

data = ps.datasets.simulate_gaussian()
frame = data.experimental.assign(Y=lambda f: f.S + np.sin(f.index), test=lambda f: f.index % 20)
index = ps.fit_index("Y ~ S + X | W", instruments="Z", observational=data.observational)
ROLES = {"treatment": "A", "effect": "A + X"}
CALLS = {
    "by": lambda rows: index.estimate(rows, by="test", **ROLES),
    "subgroups": lambda rows: index.estimate(rows, **ROLES).subgroup_effects("test"),
    "backtest": lambda rows: index.backtest(rows, by="test", **ROLES),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_twenty_groups_take_fewer_reads_than_two_passes_each(call):
    reads = []

    def half(number):
        reads.append(number)
        return frame.iloc[1000 * number :][:1000]

    with dask.config.set(scheduler="synchronous"):
        found, expected = call(dd.from_map(half, [0, 1], meta=frame.iloc[:0])), call(frame)
        assert_allclose(found.summary_frame(), expected.summary_frame(), rtol=1e-7)
        assert_allclose(found.cov_params(), expected.cov_params(), rtol=1e-7)
    assert reads.count(1) < 40


def squared(number, error):
    if number == 3:
        raise error("three")
    return number**2


def twice(number, error):
    """Odd numbers take a second pass."""
    first = computed(dask.delayed(squared)(number, error))
    return computed(dask.delayed(abs)(-first)) if number % 2 else first


def test_a_refusal_on_a_worker_reaches_its_own_group_alone():
    found = attempt_each(lambda number: twice(number, ps.ProxsurrError), range(6), lazy=True)
    assert [str(own) for own in found] == ["0", "1", "4", "three", "16", "25"]


def test_any_other_error_ends_the_call_and_leaves_no_thread_waiting():
    with dask.config.set(scheduler="synchronous"):
        before = threading.active_count()
        with pytest.raises(OSError, match="three"):
            attempt_each(lambda number: twice(number, OSError), range(6), lazy=True)
    assert threading.active_count() <= before
