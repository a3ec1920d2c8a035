"""Run a function on every partition of a sample, in this process or on Dask."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from proxsurr.core.lockstep import computed

T = TypeVar("T")
R = TypeVar("R")

_FAN_IN = 4


@dataclass(frozen=True)
class Partitions(Generic[T]):
    """The pieces of one sample: a single object in memory, or Dask's delayed objects."""

    parts: list[Any]
    lazy: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the pieces themselves, since Dask's graph can hold every column of the frame."""
        return Partitions, (_computed(self.parts) if self.lazy else self.parts,)

    @property
    def whole(self) -> bool:
        """Whether there is one piece, in memory. A pickle of a Dask sample has several."""
        return not self.lazy and len(self.parts) == 1

    @property
    def only(self) -> T:
        """The one piece of a sample in memory."""
        (piece,) = self.parts
        return piece

    def map(self, function: Callable[[T], R]) -> "Partitions[R]":
        """Transform each partition where it lives."""
        task = _delayed(function) if self.lazy else function
        return Partitions([task(part) for part in self.parts], self.lazy)

    def collect(self, function: Callable[[T], R]) -> list[R]:
        """Fetch one small result for each partition."""
        results = self.map(function).parts
        return _computed(results) if self.lazy else results

    def reduce(self, function: Callable[[T], R], combine: Callable[[list[R]], R]) -> R:
        """Fetch one result for the sample. Workers combine theirs first, so little travels."""
        results = self.map(function).parts
        task = _delayed(combine) if self.lazy else combine
        while len(results) > 1:
            results = [task(results[i : i + _FAN_IN]) for i in range(0, len(results), _FAN_IN)]
        return computed(results[0]) if self.lazy else results[0]


def zipped(samples: list[Partitions[T]]) -> Partitions[list[T]]:
    """Put together the matching pieces of some samples of one frame."""
    task = _delayed(list) if samples[0].lazy else list
    pieces = zip(*(sample.parts for sample in samples), strict=True)
    return Partitions([task(list(matching)) for matching in pieces], samples[0].lazy)


def _computed(parts: list[Any]) -> list[Any]:
    return list(computed(_delayed(list)(parts)))


def _delayed(function: Callable[..., Any]) -> Any:
    from dask.delayed import delayed

    return delayed(function, traverse=False)
