"""Run tasks in order, on one or more processes, and keep BLAS threads in check."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from numbers import Integral
from threading import Lock
from typing import Any, TypeVar

from proxsurr.errors import ProxsurrError

T = TypeVar("T")
R = TypeVar("R")

_QUIET_SECONDS = 2
_LIMITING = Lock()
_LENT: ContextVar[ThreadPoolExecutor | None] = ContextVar("lent", default=None)


@contextmanager
def one_blas_thread(lend: bool = False) -> Iterator[None]:
    """Limit BLAS threads, and perhaps `lend` them to `on_threads`.

    The limit is global, so only the first caller sets and lifts it.
    """
    with ExitStack() as stack:
        if _LIMITING.acquire(blocking=False):
            stack.callback(_LIMITING.release)
            limit = stack.enter_context(_thread_pools(len(sys.modules)).limit(limits=1))
            threads = (limit.get_original_num_threads().get("blas") or 1) if lend else 1
            pool = stack.enter_context(ThreadPoolExecutor(threads)) if threads > 1 else None
            stack.callback(_LENT.reset, _LENT.set(pool))
        yield


def on_threads(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply a function to some items, on as many threads as BLAS would use."""
    with one_blas_thread(lend=True):
        pool = _LENT.get() if len(items) > 1 else None
        return list(pool.map(function, items) if pool else map(function, items))


@lru_cache(maxsize=1)
def _thread_pools(modules_loaded: int) -> Any:
    """Find the BLAS libraries. That is slow, so it is redone only after an import."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def run_tasks(
    function: Callable[..., R],
    tasks: Iterable[tuple[Any, ...]],
    sizes: Sequence[int],
    unit: str,
    n_jobs: int | None,
    progress: bool,
) -> Iterator[R]:
    """Yield each task's result. `sizes` says how many of the bar's `unit` each task holds.

    All tasks use one BLAS thread, so `n_jobs` changes no digit. `joblib.parallel_config` chooses
    the backend, and the number of jobs if `n_jobs` is None.
    """
    from joblib import Parallel, delayed
    from joblib.parallel import get_active_backend

    check_jobs(n_jobs)
    streams = get_active_backend()[0].supports_return_generator
    pool = Parallel(n_jobs, return_as="generator" if streams else "list")
    results = pool(delayed(_run_task)(function, task) for task in tasks)
    yield from with_bar(results, sizes, unit, progress)


def check_jobs(n_jobs: object) -> None:
    """Refuse what is no number of processes."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ProxsurrError(f"n_jobs must be a number of processes, or -1 for all, not {n_jobs!r}.")


def with_bar(results: Iterable[R], sizes: Sequence[int], unit: str, progress: bool) -> Iterator[R]:
    """Yield some results, and show the progress if they are slow."""
    from tqdm import tqdm

    # None hides the bar unless stderr is a terminal, which a notebook's is not.
    hidden = False if "ipykernel" in sys.modules else None
    display = {"delay": _QUIET_SECONDS, "disable": hidden if progress else True, "leave": False}
    with tqdm(total=sum(sizes), unit=unit, **display) as bar:
        for result, size in zip(results, sizes, strict=True):
            bar.update(size)
            yield result


def _run_task(function: Callable[..., R], task: tuple[Any, ...]) -> R:
    import scipy.linalg  # noqa: F401  SciPy's own BLAS can be limited only once it is loaded.

    with one_blas_thread():
        return function(*task)
