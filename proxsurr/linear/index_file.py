"""The index file: a versioned JSON document that is written atomically."""

from __future__ import annotations

import hashlib
import json
import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from proxsurr.arrays import Floats
from proxsurr.errors import ProxsurrError, check_choice
from proxsurr.formula.frames import OBSERVATIONAL
from proxsurr.formula.roles import BridgeTerms
from proxsurr.formula.sample import SampleRecord
from proxsurr.formula.serialise import terms_from_data, terms_to_data
from proxsurr.gmm.covariance import Scores
from proxsurr.gmm.regression import Collinearity
from proxsurr.linear.bridge import BridgeFit, ReducedForm

FORMAT = "proxsurr-index"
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
    """Write a file beside the target, then put it in the target's place."""
    content = _to_data(index)
    document = {"format": FORMAT, "version": VERSION, "sha256": _digest(content), "index": content}
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("x", encoding="utf-8") as file:
            json.dump(document, file, ensure_ascii=False, allow_nan=False, indent=1)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def read_index(path: str | os.PathLike[str]) -> StoredIndex:
    """Read and check a file."""
    raw = Path(path).read_bytes()
    try:
        document = json.loads(raw)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError("it was not written by FittedIndex.save")
        if document["version"] > VERSION:
            raise ProxsurrError(
                f"{path} has format version {document['version']}, and this release reads up to "
                f"version {VERSION}. Upgrade proxsurr."
            )
        if document["sha256"] != _digest(document["index"]):
            raise ValueError("its content does not match its checksum")
        return _from_data(document["index"])
    except ProxsurrError:
        raise
    except Exception as error:  # A file can be malformed in more ways than are worth listing.
        reason = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
        raise ProxsurrError(
            f"{path} is damaged or is not an index file: {reason}. Copy or save it again."
        ) from None


def _digest(content: dict[str, Any]) -> str:
    """Hash the values and not their spelling, which JSON tools may change (1.0 to 1)."""
    values = json.loads(json.dumps(content), parse_int=float, parse_float=lambda x: float(x) + 0)
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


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
    sample, terms = SampleRecord(OBSERVATIONAL, **data["sample"]), terms_from_data(data["terms"])
    check_choice("method", data["method"], ["2sls", "gmm"])
    bridge, reduced = data["bridge"], data["reduced_form"]
    shared = len(terms.shared.names)
    width, moments = shared + len(terms.proxies.names), len(bridge["meat"])
    kept = _array(bridge["kept"], width).astype(bool)
    equations, instruments = 1 + int(kept[shared:].sum()), moments - int(kept[:shared].sum())
    units = int(sample.clusters or sample.nobs)
    if units < 2 or sample.total < sample.nobs:
        raise ValueError("its row counts are impossible")

    def scores(meat: Any, size: int) -> Scores:
        return Scores(_array(meat, size, size), units, sample.clusters is not None)

    fit = BridgeFit(
        _array(bridge["coefficients"], width),
        _array(bridge["bread"], width, moments),
        scores(bridge["meat"], moments),
        Collinearity(kept, _array(bridge["relations"], width, int((~kept).sum()))),
        np.nan if bridge["j_statistic"] is None else float(bridge["j_statistic"]),
        instruments - equations + 1,
        float(bridge["outcome_sd"]),
        _array(bridge["thinness"], width),
    )
    reduced_form = ReducedForm(
        _array(reduced["slopes"], instruments, equations),
        _array(reduced["indices"], width, equations),
        _array(reduced["bread"], width, moments),
        scores(reduced["meat"], moments * equations),
        _array(reduced["partial_r2"], equations - 1),
        float(reduced["leverage"]),
    )
    return StoredIndex(sample, terms, data["method"], fit, reduced_form)


def _array(values: Any, *shape: int) -> Floats:
    array = np.array(values, dtype=float).reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError("it holds a number that is not finite")
    return array
