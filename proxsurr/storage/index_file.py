"""What an index file holds: the sample's counts, the terms and the fitted arrays."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from proxsurr.core.arrays import Floats, Mask
from proxsurr.core.family import FAMILIES, GAUSSIAN
from proxsurr.core.measured_stages import as_index, meat_of_stage
from proxsurr.core.meat import Source
from proxsurr.core.rank import Collinearity, without_cancelling
from proxsurr.core.stage import Stage, each
from proxsurr.core.tails import Skew
from proxsurr.core.variance import CORRECTED, COV_TYPES, Variance
from proxsurr.errors import ProxsurrError, listing
from proxsurr.estimators.bridge import METHODS, StoredBridge
from proxsurr.estimators.index import Index
from proxsurr.estimators.outcomes import Indices, JointMeats
from proxsurr.estimators.reduced_form import ReducedForm
from proxsurr.formula.frames import OBSERVATIONAL
from proxsurr.formula.roles import BridgeTerms
from proxsurr.formula.sample import SampleRecord
from proxsurr.formula.syntax import MAX_COLUMNS
from proxsurr.storage.arrays import count, covariance, flags, numbers
from proxsurr.storage.covariances import (
    covariance_to_data,
    errors_from_data,
    errors_to_data,
    joint_from_data,
    joint_to_data,
    loadings_from_data,
)
from proxsurr.storage.document import read_document, write_document
from proxsurr.storage.terms import terms_from_data, terms_to_data

VERSION = 2
_PARTS = "bridge", "reduced_form"
_RANGES = (None, None), (0, None), (0, 1), (0, 100)


def write_indices(indices: Indices, path: str | os.PathLike[str]) -> None:
    """Save the index of one outcome, or those of several with their joint meats."""
    each = list(map(_to_data, indices.each))
    if len(each) == 1:
        write_document(each[0], VERSION, path)
        return
    joint = {
        key: meat and joint_to_data(meat) for key, meat in zip(_PARTS, indices.meats, strict=True)
    }
    write_document({"outcomes": each, "joint": joint}, VERSION, path)


def read_indices(path: str | os.PathLike[str]) -> Indices:
    """Read and check a file."""
    file = Path(path)
    try:
        content, version = read_document(file, newest=VERSION)
        if version > 1 and "outcomes" in content:
            return _several_from_data(content)
        return Indices([_from_data(content, version)])
    except (ProxsurrError, OSError):
        raise
    except Exception as error:  # A file can be malformed in more ways than are worth listing.
        reason = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise ProxsurrError(
            f"{path} is damaged or is not an index file: {reason}. Copy or save it again."
        ) from None


def _several_from_data(data: dict[str, Any]) -> Indices:
    each = [_from_data(entry, VERSION) for entry in list(data["outcomes"])]
    kinds = {
        (tuple(i.terms.index_columns), bool(i.terms.proxies.terms), i.bridge.variance) for i in each
    }
    if len(kinds) != 1 or not 1 < len(each) == len({index.terms.outcome_name for index in each}):
        raise ValueError("its 'outcomes' must be different ones of one model")
    coefficients = [meat_of_stage(index.bridge.coefficients) for index in each]
    meats = JointMeats(joint_from_data(data["joint"]["bridge"], coefficients), None)
    if each[0].terms.proxies.terms:
        forms = [meat_of_stage(index.bridge.reduced.stage) for index in each]
        meats = meats._replace(reduced=joint_from_data(data["joint"]["reduced_form"], forms))
    return Indices(each, meats)


def _to_data(index: Index) -> dict[str, Any]:
    if index.dummies:
        raise ProxsurrError(
            "A nonlinear or cross-fitted index needs the value of each level of "
            f"{listing(index.dummies)}, and a file holds none of an absorbed column. If the file "
            "may reveal them, write the column in the formula, in C()."
        )
    bridge, sample, kept = index.bridge, index.sample, index.bridge.collinearity.kept
    assert isinstance(sample, SampleRecord)
    return {
        "sample": {key: value for key, value in sample._asdict().items() if key != "name"},
        "terms": terms_to_data(index.terms),
        "family": bridge.family,
        "method": bridge.method,
        "cov_type": bridge.variance.cov_type,
        "weak_robust": bridge.variance.weak_robust,
        "bridge": {
            "coefficients": bridge.coefficients.values.tolist(),
            "kept": kept.tolist(),
            "relations": bridge.collinearity.relations.tolist(),
            "spare_moments": bridge.spare_moments,
            "outcome_sd": bridge.outcome_sd,
            "outcome_range": [None if np.isinf(end) else end for end in bridge.outcome_range],
            "index_skew": bridge.index_skew._asdict(),
            "residual_sd": _unless_nan(bridge.residual_sd),
            "j_statistic": _unless_nan(bridge.j_statistic),
            **errors_to_data(bridge.coefficients.take(np.flatnonzero(kept))),
        },
        "reduced_form": _reduced_to_data(index) if index.terms.proxies.terms else None,
    }


def _unless_nan(value: float) -> float | None:
    return None if np.isnan(value) else value


def _or_nan(data: dict[str, Any], key: str) -> float:
    return np.nan if data[key] is None else float(numbers(data, key, low=0))


def _reduced_to_data(index: Index) -> dict[str, Any]:
    reduced, kept = index.bridge.reduced, index.bridge.collinearity.kept
    estimated = _estimated(kept, len(index.terms.shared.names), reduced.instruments)
    return {
        "slopes": reduced.slopes.values.reshape(reduced.equations, -1).T.tolist(),
        "indices": reduced.indices.values.reshape(reduced.equations, -1).T.tolist(),
        "partial_r2": reduced.partial_r2.tolist(),
        "leverage": reduced.leverage,
        **errors_to_data(reduced.stage.take(np.flatnonzero(np.tile(estimated, reduced.equations)))),
    }


def _estimated(kept: Mask, shared: int, instruments: int) -> Mask:
    """Say which values of a reduced-form equation have an error: all but the proxies' own."""
    return np.r_[kept & (np.arange(len(kept)) < shared), np.ones(instruments, dtype=bool)]


def _from_data(data: dict[str, Any], version: int) -> Index:
    sample = _read_sample(data["sample"] | {"absorbed": {}} if version == 1 else data["sample"])
    if data["method"] not in METHODS:
        raise ValueError(f"its method is {data['method']!r}")
    terms = terms_from_data(data["terms"], len(data["bridge"]["coefficients"]), version == 1)
    if version == 1:
        data = _from_version_1(data, terms, sample)
    return Index(sample, terms, _read_bridge(data, terms, sample))


def _from_version_1(
    index: dict[str, Any], terms: BridgeTerms, sample: SampleRecord
) -> dict[str, Any]:
    """Migrate a file that held the bread and meat of the conventional sandwich."""
    data, reduced, shared = index["bridge"], index["reduced_form"], len(terms.shared.names)
    width, moments = shared + len(terms.proxies.names), len(data["meat"])
    kept = flags(data, "kept", width)
    instruments, equations = moments - int(kept[:shared].sum()), 1 + int(kept[shared:].sum())
    if moments < max(kept.sum(), 1):
        raise ValueError("its moments do not match its terms")
    numbers(data, "thinness", width, low=0)

    def migrated(entry: dict[str, Any], bread: Floats, count: int) -> dict[str, Any]:
        meat = covariance(entry, "meat", moments * count)
        directions, basis = (each(count, part) for part in without_cancelling(bread))
        errors = covariance_to_data(directions @ meat @ directions.T, basis)
        return entry | errors | {"fitted_terms": len(bread), "correction": None}

    bread = np.vstack(
        [numbers(reduced, "bread", width, moments), np.eye(moments)[moments - instruments :]]
    )
    bridge = migrated(data, numbers(data, "bread", width, moments)[kept], 1)
    return index | {
        "cov_type": "CR1" if sample.clusters else "HC0",
        "weak_robust": True,
        "family": GAUSSIAN,
        "bridge": bridge
        | {
            "spare_moments": moments - int(kept.sum()),
            "residual_sd": None,
            "outcome_range": [None, None],
            "index_skew": Skew()._asdict(),
        },
        "reduced_form": migrated(reduced, bread[_estimated(kept, shared, instruments)], equations),
    }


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
    absorbed = {name: count(data["absorbed"], name, 1, nobs) for name in dict(data["absorbed"])}
    return SampleRecord(OBSERVATIONAL, nobs, total, dropped, weights, groups, clusters, absorbed)


def _read_bridge(index: dict[str, Any], terms: BridgeTerms, sample: SampleRecord) -> StoredBridge:
    data, shared = index["bridge"], len(terms.shared.names)
    width = shared + len(terms.proxies.names)
    coefficients, kept = numbers(data, "coefficients", width), flags(data, "kept", width)
    spare, proxies = count(data, "spare_moments", high=MAX_COLUMNS), int(kept[shared:].sum())
    if not proxies if terms.proxies.terms else spare or not kept.any():
        raise ValueError("its moments do not match its terms")
    if index["cov_type"] not in COV_TYPES or not isinstance(index["weak_robust"], bool):
        raise ValueError(
            f"its cov_type is {index['cov_type']!r}, or its weak_robust not true or false"
        )

    def stage(values: Floats, entry: dict[str, Any], estimated: Mask, equations: int) -> Stage:
        if (entry["correction"] is None) == (index["cov_type"] in CORRECTED):
            raise ValueError("its cov_type does not match its 'correction'")
        size, label = int(estimated.sum()), f"the {sample.name} sample"
        source = Source(label, size * equations, sample.nobs, size, sample.clusters)
        meat = errors_from_data(entry, source, equations)
        loadings = np.zeros((len(values), source.size))
        loadings[np.tile(estimated, equations)] = loadings_from_data(entry, source.size)
        return Stage(values, [(meat, loadings)])

    has_intercept = terms.shared.names[:1] == ["Intercept"]
    fitted = as_index(stage(coefficients, data, kept, 1), index["family"], has_intercept)
    reduced = ReducedForm(fitted, 0, np.zeros(0), 0.0)
    if proxies:
        entry, instruments, equations = index["reduced_form"], proxies + spare, 1 + proxies
        parts = (
            numbers(entry, "indices", width, equations),
            numbers(entry, "slopes", instruments, equations),
        )
        reduced = ReducedForm(
            stage(
                np.vstack(parts).T.ravel(), entry, _estimated(kept, shared, instruments), equations
            ),
            instruments,
            numbers(entry, "partial_r2", proxies, low=0, high=1),
            float(numbers(entry, "leverage", low=0, high=1)),
            index["family"] != GAUSSIAN,
        )
    low, high = data["outcome_range"]
    if index["family"] not in FAMILIES or (low, high) not in _RANGES:
        raise ValueError(f"its family is {index['family']!r}, or its outcome_range is not known")
    return StoredBridge(
        index["family"],
        index["method"],
        Variance(index["cov_type"], index["weak_robust"]),
        fitted,
        Collinearity(kept, numbers(data, "relations", width, int((~kept).sum()))),
        spare,
        float(numbers(data, "outcome_sd", low=0)),
        _or_nan(data, "residual_sd"),
        tuple(sample.absorbed),
        _or_nan(data, "j_statistic"),
        (-np.inf if low is None else 0.0, np.inf if high is None else float(high)),
        Skew(
            float(numbers(data["index_skew"], "tilt", low=-1, high=1)),
            float(numbers(data["index_skew"], "kurtosis", low=0)),
        ),
        reduced,
    )
