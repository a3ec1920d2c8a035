"""What the results of every cross-fitted estimator share."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from proxsurr.api.results import Results
from proxsurr.estimators.repeats import CrossFit, Repeat
from proxsurr.formula.prediction import aligned
from proxsurr.formula.sample import Sample


class CrossFitted(Results[Any]):
    """What every cross-fitted result offers.

    Each attribute maps a sample's name to a frame with that sample's row labels, which
    repeat for each copy under `freq_weights`. Dropped rows hold NaN, and the first column level is
    the repeat. They are computed when asked, and need frames in memory.
    """

    def _keep(self, crossfit: CrossFit, split: Sequence[Sample]) -> None:
        self._split = split
        self._repeats: Sequence[Repeat] = crossfit.repeats
        self._clipped = crossfit.clipped

    @property
    def folds(self) -> dict[str, pd.DataFrame]:
        """Each row's fold."""
        frames = {}
        for number, sample in enumerate(self._in_memory("folds")):
            folds = [repeat.splits[number].folds for repeat in self._repeats]
            frames[sample.frame.name] = aligned(sample, dict(enumerate(folds))).astype("Int64")
        return frames

    @property
    def predictions(self) -> dict[str, pd.DataFrame]:
        """Each row's nuisances, from models that were fitted without its fold."""
        return self._frames("predictions")

    @property
    def influence(self) -> dict[str, pd.DataFrame]:
        """Each row's influence. Its squares, summed over the samples, are a repeat's HC0 variance.

        With clusters, sum within each cluster first.
        """
        return self._frames("influence")

    @property
    def clipped(self) -> int:
        """The most rows whose propensity was clipped in any repeat."""
        return self._clipped

    def remove_data(self) -> None:
        """Drop the rows, with their folds and predictions; see `Results.remove_data`."""
        super().remove_data()
        self._repeats, self._split = [], []

    def _in_memory(self, purpose: str) -> Sequence[Sample]:
        self._require_rows(purpose)
        for sample in self._split:
            sample.frame.require_memory(purpose)
        return self._split

    def _frames(self, field: str) -> dict[str, pd.DataFrame]:
        frames = {}
        for number, sample in enumerate(self._in_memory(field)):
            repeats = (getattr(repeat.details[number](), field) for repeat in self._repeats)
            columns = {(r, name): v for r, found in enumerate(repeats) for name, v in found.items()}
            frames[sample.frame.name] = aligned(sample, columns)
        return frames
