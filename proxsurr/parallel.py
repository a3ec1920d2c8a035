"""Run tasks in order, on one or more processes, with a progress bar."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any, TypeVar

from proxsurr.errors import ProxsurrError

R = TypeVar("R")

_QUIET_SECONDS = 2


def run_tasks(
    function: Callable[..., R],
    tasks: Iterable[tuple[Any, ...]],
    sizes: Sequence[int],
    unit: str,
    n_jobs: int | None,
    progress: bool,
) -> Iterator[R]:
    """Yield each task's result. `sizes` says how many of the bar's `unit` each task holds.

    All tasks use one BLAS thread, so `n_jobs` changes no digit.
    """
    from joblib import Parallel, delayed, parallel_config
    from threadpoolctl import threadpool_limits
    from tqdm import tqdm

    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ProxsurrError(f"n_jobs must be a number of processes, or -1 for all, not {n_jobs!r}.")
    with parallel_config("loky", inner_max_num_threads=1):
        pool = Parallel(n_jobs, return_as="generator")
    bar = tqdm(total=sum(sizes), unit=unit, delay=_QUIET_SECONDS, disable=not progress, leave=False)
    with threadpool_limits(1, "blas"), bar:
        results = pool(delayed(function)(*task) for task in tasks)
        for result, size in zip(results, sizes, strict=True):
            bar.update(size)
            yield result
