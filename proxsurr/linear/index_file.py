"""What an index file holds: the sample's counts, the terms and the fitted arrays."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from proxsurr.errors import ProxsurrError
from proxsurr.formula.frames import OBSERVATIONAL
from proxsurr.formula.roles import BridgeTerms
from proxsurr.formula.sample import SampleRecord
from proxsurr.formula.serialise import terms_from_data, terms_to_data
from proxsurr.gmm.covariance import Scores
from proxsurr.gmm.regression import Collinearity
from proxsurr.linear.bridge import BridgeFit, ReducedForm
from proxsurr.linear.index_arrays import count, covariance, flags, numbers
from proxsurr.linear.index_document import read_document, write_document

VERSION = 1


@dataclass(frozen=True, eq=False)
class StoredIndex:
    """An index without its observational sample."""

    sample: SampleRecord
    terms: BridgeTerms
    method: str
    fit: BridgeFit
    reduced: ReducedForm


def write_index(index: StoredIndex, path: str | os.PathLike[str]) -> None:
    """Save an index."""
    write_document(_to_data(index), VERSION, path)


def read_index(path: str | os.PathLike[str]) -> StoredIndex:
    """Read and check a file."""
    file = Path(path)
    try:
        content, _ = read_document(file, newest=VERSION)
        return _from_data(content)
    except (ProxsurrError, OSError):
        raise
    except Exception as error:  # A file can be malformed in more ways than are worth listing.
        reason = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise ProxsurrError(
            f"{path} is damaged or is not an index file: {reason}. Copy or save it again."
        ) from None


def _to_data(index: StoredIndex) -> dict[str, Any]:
    fit, reduced, sample = index.fit, index.reduced, index.sample
    return {
        "sample": {key: value for key, value in sample._asdict().items() if key != "name"},
        "terms": terms_to_data(index.terms),
        "method": index.method,
        "bridge": {
            "coefficients": fit.coefficients.tolist(),
            "kept": fit.collinearity.kept.tolist(),
            "relations": fit.collinearity.relations.tolist(),
            "bread": fit.bread.tolist(),
            "meat": fit.scores.meat.tolist(),
            "thinness": fit.thinness.tolist(),
            "outcome_sd": fit.outcome_sd,
            "j_statistic": None if np.isnan(fit.j_statistic) else fit.j_statistic,
        },
        "reduced_form": {
            "slopes": reduced.slopes.tolist(),
            "indices": reduced.indices.tolist(),
            "bread": reduced.bread.tolist(),
            "meat": reduced.scores.meat.tolist(),
            "partial_r2": reduced.partial_r2.tolist(),
            "leverage": reduced.leverage,
        },
    }


def _from_data(data: dict[str, Any]) -> StoredIndex:
    sample = _read_sample(data["sample"])
    if data["method"] not in ("2sls", "gmm"):
        raise ValueError(f"its method is {data['method']!r}")
    terms = terms_from_data(data["terms"], len(data["bridge"]["coefficients"]))
    fit = _read_bridge(data["bridge"], terms, sample)
    reduced = _read_reduced_form(data["reduced_form"], fit, len(terms.shared.names))
    return StoredIndex(sample, terms, data["method"], fit, reduced)


def _read_sample(data: dict[str, Any]) -> SampleRecord:
    nobs = count(data, "nobs", low=2)
    total = count(data, "total", low=nobs)
    dropped = {cause: count(data["dropped"], cause, high=total) for cause in dict(data["dropped"])}
    clusters = None if data["clusters"] is None else count(data, "clusters", low=2, high=nobs)
    weights, groups = data["weights"], data["groups"]
    if not isinstance(weights, str | None) or not isinstance(groups, str | None):
        raise ValueError("'weights' and 'groups' must be column names")
    if (groups is None) != (clusters is None):
        raise ValueError("'groups' and 'clusters' must come together")
    return SampleRecord(OBSERVATIONAL, nobs, total, dropped, weights, groups, clusters)


def _read_bridge(data: dict[str, Any], terms: BridgeTerms, sample: SampleRecord) -> BridgeFit:
    shared = len(terms.shared.names)
    width, moments = shared + len(terms.proxies.names), len(data["meat"])
    coefficients, kept = numbers(data, "coefficients", width), flags(data, "kept", width)
    spare = moments - int(kept.sum())
    if spare < 0 or (not kept[shared:].any() if terms.proxies.terms else spare or not moments):
        raise ValueError("its moments do not match its terms")
    meat = covariance(data, "meat", moments)
    return BridgeFit(
        coefficients,
        numbers(data, "bread", width, moments),
        Scores(meat, sample.clusters or sample.nobs, sample.clusters is not None),
        Collinearity(kept, numbers(data, "relations", width, int((~kept).sum()))),
        np.nan if data["j_statistic"] is None else float(numbers(data, "j_statistic", low=0)),
        spare,
        float(numbers(data, "outcome_sd", low=0)),
        numbers(data, "thinness", width, low=0),
    )


def _read_reduced_form(data: dict[str, Any], fit: BridgeFit, shared: int) -> ReducedForm:
    width, moments = fit.bread.shape
    proxies = int(fit.collinearity.kept[shared:].sum())
    instruments, equations = proxies + fit.spare_moments, 1 + proxies
    meat = covariance(data, "meat", moments * equations)
    return ReducedForm(
        numbers(data, "slopes", instruments, equations),
        numbers(data, "indices", width, equations),
        numbers(data, "bread", width, moments),
        Scores(meat, fit.scores.units, fit.scores.clustered),
        numbers(data, "partial_r2", proxies, low=0, high=1),
        float(numbers(data, "leverage", low=0, high=1)),
    )
