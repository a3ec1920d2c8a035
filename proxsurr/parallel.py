"""Run tasks in order, on one or more processes, and keep BLAS threads in check."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from numbers import Integral
from threading import Lock
from typing import Any, TypeVar

from proxsurr.errors import ProxsurrError

R = TypeVar("R")

_QUIET_SECONDS = 2
_LIMITING = Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit NumPy's threads. The limit is global, so only the first caller sets and lifts it."""
    with ExitStack() as stack:
        if _LIMITING.acquire(blocking=False):
            stack.callback(_LIMITING.release)
            stack.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        yield


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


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
