"""Run independent steps on one Dask frame in step, so that a pass reads the frame once for all.

Each call, such as one group's fit, runs on a thread of its own and waits whenever it needs a pass.
Once all are waiting or done, the calling thread hands their passes to Dask as one computation.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from proxsurr.errors import ProxsurrError

T = TypeVar("T")
R = TypeVar("R")

_Pass = tuple[Any, Future[Any]]  # One of Dask's delayed objects, and where its value is to go.

_IN_STEP = 100
_WAITING: ContextVar[SimpleQueue[_Pass | None] | None] = ContextVar("waiting", default=None)


def computed(delayed: Any) -> Any:
    """Compute one of Dask's delayed objects, with those of any other calls that are in step."""
    if (waiting := _WAITING.get()) is None:
        return delayed.compute()
    answer: Future[Any] = Future()
    waiting.put((delayed, answer))
    return answer.result()


def in_step(calls: Sequence[Callable[[], Any]], lazy: bool) -> list[Any]:
    """Give each call's result. On a `lazy` frame, they share their passes."""
    if not lazy:
        return [call() for call in calls]
    batches = (calls[start : start + _IN_STEP] for start in range(0, len(calls), _IN_STEP))
    return [found for batch in batches for found in _on_threads(batch)]


def attempt_each(fit: Callable[[T], R], groups: Sequence[T], lazy: bool) -> list[R | ProxsurrError]:
    """Give each group's result, or its refusal."""
    return in_step([partial(_attempt, fit, group) for group in groups], lazy)


def _attempt(fit: Callable[[T], R], group: T) -> R | ProxsurrError:
    try:
        return fit(group)
    except ProxsurrError as error:
        return error


def _on_threads(calls: Sequence[Callable[[], R]]) -> list[R]:
    waiting: SimpleQueue[_Pass | None] = SimpleQueue()

    def run(call: Callable[[], R]) -> R:
        _WAITING.set(waiting)
        try:
            return call()
        finally:
            waiting.put(None)

    with ThreadPoolExecutor(len(calls)) as pool:
        results: list[Future[R]] = []
        passes: list[_Pass] = []
        try:
            results.extend(pool.submit(run, call) for call in calls)
            active = len(calls)
            while active:
                if len(passes) == active:
                    _answer(passes)
                    passes = []
                elif request := waiting.get():
                    passes.append(request)
                else:
                    active -= 1
        finally:  # After an interrupt, no thread may be left waiting.
            while not all(result.done() for result in results):
                for _, answer in passes:
                    answer.cancel()
                passes = [] if waiting.empty() else list(filter(None, [waiting.get()]))
        return [result.result() for result in results]


def _answer(passes: list[_Pass]) -> None:
    """Compute some passes. If one is refused, halve them until its call is found."""
    from dask.delayed import delayed

    try:
        values = computed(delayed(list)([own for own, _ in passes]))
    except ProxsurrError as error:
        if len(passes) == 1:
            passes[0][1].set_exception(error)
        else:
            _answer(passes[: len(passes) // 2])
            _answer(passes[len(passes) // 2 :])
        return
    for (_, answer), value in zip(passes, values, strict=True):
        answer.set_result(value)
