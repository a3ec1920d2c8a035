"""What an index file holds: the sample's counts, the terms and the fitted arrays."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.meat import Meat, Source
from proxsurr.core.rank import Collinearity
from proxsurr.core.stage import Stage, each
from proxsurr.core.variance import Variance
from proxsurr.errors import ProxsurrError
from proxsurr.estimators.bridge import METHODS, StoredBridge
from proxsurr.estimators.linear import Index
from proxsurr.estimators.reduced_form import ReducedForm
from proxsurr.formula.frames import OBSERVATIONAL
from proxsurr.formula.roles import BridgeTerms
from proxsurr.formula.sample import SampleRecord
from proxsurr.formula.serialise import terms_from_data, terms_to_data
from proxsurr.storage.arrays import count, covariance, flags, numbers
from proxsurr.storage.document import read_document, write_document

VERSION = 1


def write_index(index: Index, path: str | os.PathLike[str]) -> None:
    """Save an index."""
    write_document(_to_data(index), VERSION, path)


def read_index(path: str | os.PathLike[str]) -> Index:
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


def _to_data(index: Index) -> dict[str, Any]:
    bridge, reduced, sample = index.bridge, index.bridge.reduced, index.sample
    assert isinstance(sample, SampleRecord)
    kept, shared = bridge.collinearity.kept, len(index.terms.shared.names)
    equations = reduced.stage.values.reshape(reduced.equations, -1)
    # The moments are the kept coefficients themselves, and for the reduced form its slopes too.
    bread = np.eye(len(kept))[:, kept]
    moments = np.r_[kept[:shared], np.zeros(len(kept) - shared), np.ones(reduced.instruments)]
    in_reduced_form = reduced.stage.take(np.flatnonzero(np.tile(moments, reduced.equations)))
    spare = (0, bridge.spare_moments)
    return {
        "sample": {key: value for key, value in sample._asdict().items() if key != "name"},
        "terms": terms_to_data(index.terms),
        "method": bridge.method,
        "bridge": {
            "coefficients": bridge.coefficients.values.tolist(),
            "kept": kept.tolist(),
            "relations": bridge.collinearity.relations.tolist(),
            "bread": np.pad(bread, ((0, 0), spare)).tolist(),
            "meat": np.pad(_meat(bridge.coefficients.combine(bread.T)), spare).tolist(),
            "thinness": bridge.thinness.tolist(),
            "outcome_sd": bridge.outcome_sd,
            "j_statistic": None if np.isnan(bridge.j_statistic) else bridge.j_statistic,
        },
        "reduced_form": {
            "slopes": equations[:, len(kept) :].T.tolist(),
            "indices": equations[:, : len(kept)].T.tolist(),
            "bread": np.eye(len(kept), len(moments))[:, moments > 0].tolist(),
            "meat": _meat(in_reduced_form).tolist(),
            "partial_r2": reduced.partial_r2.tolist(),
            "leverage": reduced.leverage,
        },
    }


def _meat(stage: Stage) -> Floats:
    ((meat, loadings),) = stage.loadings.items()
    assert isinstance(meat, Meat)
    return loadings @ meat.matrix @ loadings.T


def _from_data(data: dict[str, Any]) -> Index:
    sample = _read_sample(data["sample"])
    if data["method"] not in METHODS:
        raise ValueError(f"its method is {data['method']!r}")
    terms = terms_from_data(data["terms"], len(data["bridge"]["coefficients"]))
    return Index(sample, terms, _read_bridge(data, terms, sample))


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


def _read_bridge(index: dict[str, Any], terms: BridgeTerms, sample: SampleRecord) -> StoredBridge:
    data, reduced, shared = index["bridge"], index["reduced_form"], len(terms.shared.names)
    width, moments = shared + len(terms.proxies.names), len(data["meat"])
    coefficients, kept = numbers(data, "coefficients", width), flags(data, "kept", width)
    spare, proxies = moments - int(kept.sum()), int(kept[shared:].sum())
    if spare < 0 or (not proxies if terms.proxies.terms else spare or not moments):
        raise ValueError("its moments do not match its terms")

    def stage(values: Floats, entry: dict[str, Any], bread: Floats, equations: int) -> Stage:
        size, label = moments * equations, f"the {sample.name} sample"
        source = Source(label, size, sample.nobs, moments, sample.clusters)
        return Stage(
            values, [(Meat(covariance(entry, "meat", size), [source]), each(equations, bread))]
        )

    instruments, equations = proxies + spare, 1 + proxies
    values = [
        numbers(reduced, "indices", width, equations),
        numbers(reduced, "slopes", instruments, equations),
    ]
    bread = np.vstack(
        [numbers(reduced, "bread", width, moments), np.eye(moments)[moments - instruments :]]
    )
    return StoredBridge(
        index["method"],
        Variance(),
        stage(coefficients, data, numbers(data, "bread", width, moments), 1),
        Collinearity(kept, numbers(data, "relations", width, int((~kept).sum()))),
        spare,
        float(numbers(data, "outcome_sd", low=0)),
        numbers(data, "thinness", width, low=0),
        np.nan if data["j_statistic"] is None else float(numbers(data, "j_statistic", low=0)),
        ReducedForm(
            stage(np.vstack(values).T.ravel(), reduced, bread, equations),
            instruments,
            numbers(reduced, "partial_r2", proxies, low=0, high=1),
            float(numbers(reduced, "leverage", low=0, high=1)),
        ),
    )
