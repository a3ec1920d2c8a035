"""How an index file holds the covariance of the bridge and of its reduced form."""

from typing import Any

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.meat import Meat, Source
from proxsurr.core.stage import Stage
from proxsurr.core.working import Moments, WorkingModel
from proxsurr.storage.arrays import (
    LARGEST,
    covariance,
    numbers,
    variances,
    writable_covariance,
    writable_variances,
)


def errors_to_data(stage: Stage) -> dict[str, Any]:
    """Describe the error of a measured stage, each of whose values is a direction of its meat."""
    ((meat, loadings),) = stage.loadings.items()
    assert isinstance(meat, Meat)
    plain = writable_covariance(loadings @ meat.matrix @ loadings.T)
    if meat.corrected is None:
        return {"covariance": plain, "correction": None}
    working = meat.corrected.sources[0].working
    assert working is not None
    correction = _moments_to_data(working.independent)
    correction["correlated"] = working.correlated and _moments_to_data(working.correlated)
    for name in ("thin", "noise", "kurtosis", "modelled"):
        correction[name] = np.asarray(getattr(working, name)).tolist()
    correction["jackknife"] = writable_covariance(meat.corrected.matrix)
    return {"covariance": plain, "correction": correction}


def errors_from_data(data: dict[str, Any], source: Source, equations: int) -> Meat:
    """Read and check what `errors_to_data` wrote."""
    plain, given = covariance(data, "covariance", source.size), data["correction"]
    if given is None:
        return Meat(plain, [source])
    size = source.size // equations
    modelled: Floats | None = None
    if given["modelled"] is not None:
        modelled = variances(given, "modelled", equations, size, size)
    working = WorkingModel(
        _moments_from_data(given, size),
        None if given["correlated"] is None else _moments_from_data(given["correlated"], size),
        numbers(given, "thin", len(given["thin"]), size),
        numbers(given, "noise", equations, low=0),
        numbers(given, "kurtosis", equations, low=0),
        modelled,
        held_out=False,
    )
    jackknife = Meat(
        covariance(given, "jackknife", source.size), [source._replace(working=working)]
    )
    return Meat(plain, [source], corrected=jackknife)


def _moments_to_data(moments: Moments) -> dict[str, Any]:
    return {
        "true": writable_covariance(moments.true),
        "expected": writable_variances(moments.expected),
        "quartic": writable_variances(moments.quartic),
        "squares": moments.squares.tolist(),
        "rank": float(moments.rank),
    }


def _moments_from_data(data: dict[str, Any], size: int) -> Moments:
    return Moments(
        covariance(data, "true", size),
        variances(data, "expected", size, size),
        variances(data, "quartic", size, size),
        numbers(data, "squares", size, low=0, high=LARGEST**2),
        float(numbers(data, "rank", low=1)),
    )
