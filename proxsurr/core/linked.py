"""The joint meat of samples that were read from one frame, and so have rows in common."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.blocks import BlockSource
from proxsurr.core.bundle import Bundles
from proxsurr.core.leverage import row_products
from proxsurr.core.matrix import BLOCK_ROWS
from proxsurr.core.meat import Meat
from proxsurr.core.partitions import zipped
from proxsurr.core.plan import Plan
from proxsurr.core.rows import Rows, added, each_added
from proxsurr.core.stage import Scores


def linked(samples: Sequence[tuple[Rows, Mapping[Scores, Floats]]], meats: list[Meat]) -> Meat:
    """Join the unclustered samples' own `meats`, with a pass for the products of their scores."""
    plans = [[Plan.of(*pair) for pair in wanted.items()] for _, wanted in samples]

    def joined(own: list[Meat], matrix: Floats | None = None) -> Meat:
        if matrix is None:
            matrix = _meat([rows for rows, _ in samples], plans, [meat.deleted for meat in own])
        return Meat(matrix, [source for meat in own for source in meat.sources])

    plain, corrections = joined(meats), [meat.corrected for meat in meats if meat.corrected]
    if not corrections:
        return plain
    same = None if any(meat.deleted for meat in corrections) else plain.matrix
    return replace(plain, corrected=joined(corrections, same))


def _meat(samples: list[Rows], plans: list[list[Plan]], deleted: list[bool]) -> Floats:
    if len(set(zip(samples, deleted, strict=True))) == 1:  # The same rows need no matching.
        together = Bundles([[plan for own in plans for plan in own]])
        return samples[0].reduce(partial(row_products, [together], deleted[0]), each_added)[0]
    sets, parts = [Bundles([own]) for own in plans], zipped([rows.parts for rows in samples])
    return parts.reduce(partial(_products, sets, deleted), added)


def _products(sets: list[Bundles], deleted: list[bool], sources: list[BlockSource]) -> Floats:
    """Add up the products of the samples' scores, a stretch of the frame's rows at a time."""
    streams = list(map(_Stream, sets, deleted, sources))
    size = sum(len(stream.scores) for stream in streams)
    total, length = np.zeros((size, size)), max(s.positions.max(initial=0) for s in streams) + 1
    for start in range(0, length, BLOCK_ROWS):
        stacked = np.vstack(
            [stream.next_rows(start, min(start + BLOCK_ROWS, length)) for stream in streams]
        )
        total += stacked @ stacked.T
    return total


class _Stream:
    """A sample's scores, handed out under the rows of its frame."""

    def __init__(self, bundles: Bundles, deleted: bool, source: BlockSource) -> None:
        self._blocks = (bundles.scores(deleted, block)[0] for block in source.blocks())
        self.scores = np.zeros((*bundles.sizes, 0))
        self.positions = source.positions

    def next_rows(self, start: int, stop: int) -> Floats:
        """Give the scores (size, stop - start) of the next rows, with zeros for rows not used."""
        count = np.searchsorted(self.positions, stop)
        while self.scores.shape[1] < count:
            self.scores = np.hstack([self.scores, next(self._blocks)])
        found, places = self.scores[:, :count], self.positions[:count] - start
        self.scores, self.positions = self.scores[:, count:], self.positions[count:]
        if count == stop - start:
            return found
        aligned = np.zeros((len(found), stop - start))
        aligned[:, places] = found
        return aligned
