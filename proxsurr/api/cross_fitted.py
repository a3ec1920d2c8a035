"""What every cross-fitted result keeps of its repeats."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from proxsurr.api.results import Results
from proxsurr.estimators.repeats import CrossFit, Repeat
from proxsurr.formula.prediction import aligned
from proxsurr.formula.sample import Sample


class CrossFitted(Results[Any]):
    """What every cross-fitted result keeps.

    Each attribute maps a sample's name to a frame with that sample's row labels. Dropped rows
    hold NaN, and the first column level is the repeat.
    """

    def _keep(self, crossfit: CrossFit) -> None:
        self._repeats: Sequence[Repeat] = crossfit.repeats
        self._clipped = crossfit.clipped

    @property
    def folds(self) -> dict[str, pd.DataFrame]:
        """Each row's fold."""
        return {
            sample.frame.name: aligned(sample, dict(enumerate(folds))).astype("Int64")
            for sample, folds in self._by_sample("folds")
        }

    @property
    def predictions(self) -> dict[str, pd.DataFrame]:
        """Each row's nuisances, from models that were fitted without its fold."""
        return self._frames("predictions")

    @property
    def influence(self) -> dict[str, pd.DataFrame]:
        """Each row's influence. Its squares, summed over the samples, are a repeat's variance.

        With clusters, sum within each cluster first, and multiply by G / (G - 1).
        """
        return self._frames("influence")

    @property
    def clipped(self) -> int:
        """The most rows whose propensity was clipped in any repeat."""
        return self._clipped

    def remove_data(self) -> None:
        """Drop the rows, with their folds and predictions; see `Results.remove_data`."""
        super().remove_data()
        self._repeats = []

    def _by_sample(self, field: str) -> list[tuple[Sample, Any]]:
        self._fit(field)
        samples = [sample for sample in self._samples if isinstance(sample, Sample)]
        found = zip(*(getattr(repeat, field) for repeat in self._repeats), strict=True)
        return list(zip(samples, found, strict=False))  # Grounding splits the experiment alone.

    def _frames(self, field: str) -> dict[str, pd.DataFrame]:
        frames = {}
        for sample, repeats in self._by_sample(field):
            columns = {(r, name): v for r, found in enumerate(repeats) for name, v in found.items()}
            frames[sample.frame.name] = aligned(sample, columns)
        return frames
