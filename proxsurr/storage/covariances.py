"""How an index file holds the covariance of the bridge and of its reduced form."""

from dataclasses import replace
from typing import Any

import numpy as np

from proxsurr.core.arrays import Floats
from proxsurr.core.meat import Meat, Source, together
from proxsurr.core.shape import Shape
from proxsurr.core.stage import Stage
from proxsurr.core.tails import Tails
from proxsurr.core.working import Bound, Clustering, Modelled, Moments, WorkingModel
from proxsurr.storage.arrays import (
    LARGEST,
    count,
    covariance,
    flags,
    numbers,
    variances,
    writable_covariance,
    writable_variances,
)


def errors_to_data(stage: Stage) -> dict[str, Any]:
    """Describe the error of a measured stage, which has as many values as its meat has scores."""
    ((meat, loadings),) = stage.loadings.items()
    assert isinstance(meat, Meat)
    plain = covariance_to_data(meat.matrix, loadings) | {"fitted_terms": meat.sources[0].terms}
    if meat.corrected is None:
        return plain | {"correction": None}
    working = meat.corrected.sources[0].working
    assert working is not None
    correction = _moments_to_data(working.independent)
    correction["correlated"] = working.correlated and _moments_to_data(working.correlated)
    correction |= {"thin": working.thin.tolist(), "noise": working.noise.tolist()}
    correction |= _shape_to_data(working.shape)
    modelled = working.modelled
    correction["modelled"] = modelled and writable_variances(modelled.variances)
    if modelled:
        correction |= {
            "modelled_sides": modelled.sides.tolist(),
            "growing": modelled.growing.tolist(),
        }
    if clustering := working.clustering:
        correction["correlation"] = clustering.correlation.tolist()
        correction["shock"] = writable_variances(clustering.shock)
    correction["jackknife"] = writable_covariance(meat.corrected.matrix)
    return plain | {"correction": correction}


def covariance_to_data(matrix: Floats, loadings: Floats) -> dict[str, Any]:
    """Describe L M L', for square `loadings` L of which most rows are those of the identity."""
    data: dict[str, Any] = {"covariance": writable_covariance(matrix)}
    if (combined := (loadings != np.eye(len(loadings))).any(axis=1)).any():
        data |= {"combined": combined.tolist(), "loadings": loadings[combined].tolist()}
    return data


def loadings_from_data(data: dict[str, Any], size: int) -> Floats:
    """Read and check the L that `covariance_to_data` wrote."""
    loadings = np.eye(size)
    if "combined" in data:
        combined = flags(data, "combined", size)
        loadings[combined] = numbers(data, "loadings", int(combined.sum()), size)
    return loadings


def errors_from_data(data: dict[str, Any], source: Source, equations: int) -> Meat:
    """Read and check what `errors_to_data` wrote."""
    plain, given = covariance(data, "covariance", source.size), data["correction"]
    source = source._replace(terms=count(data, "fitted_terms", high=source.nobs - 1))
    if given is None:
        return Meat(plain, [source])
    size = source.size // equations
    modelled = None
    if given["modelled"] is not None:
        modelled = Modelled(
            variances(given, "modelled", equations, size, size),
            numbers(given, "modelled_sides", equations, size),
            flags(given, "growing", equations),
        )
    clustering = None
    if "shock" in given:
        correlation = numbers(given, "correlation", equations, low=0, high=1)
        clustering = Clustering(correlation, variances(given, "shock", size, size))
    working = WorkingModel(
        _moments_from_data(given, size),
        None if given["correlated"] is None else _moments_from_data(given["correlated"], size),
        numbers(given, "thin", len(given["thin"]), size),
        numbers(given, "noise", equations, low=0),
        _shape_from_data(given, equations, size),
        modelled,
        held_out=False,
        clustering=clustering,
    )
    jackknife = Meat(
        covariance(given, "jackknife", source.size), [source._replace(working=working)]
    )
    return Meat(plain, [source], corrected=jackknife)


def joint_to_data(meat: Meat) -> dict[str, Any]:
    """Describe the joint meat of several outcomes, each of whose own is in the file too."""
    jackknife = meat.corrected and writable_covariance(meat.corrected.matrix)
    return {"covariance": writable_covariance(meat.matrix), "jackknife": jackknife}


def joint_from_data(data: dict[str, Any], own: list[Meat]) -> Meat:
    """Read and check what `joint_to_data` wrote."""

    def joint(key: str, meats: list[Meat]) -> Meat:
        apart = together(meats)
        matrix = covariance(data, key, len(apart.matrix))
        if not np.allclose(
            np.diag(matrix), np.diag(apart.matrix), rtol=1e-4, atol=1e-12 * matrix.max()
        ):
            raise ValueError(f"its joint {key!r} does not match the outcomes' own")
        return Meat(matrix, apart.sources)

    corrections = [meat.corrected for meat in own if meat.corrected]
    corrected = joint("jackknife", corrections) if corrections else None
    return replace(joint("covariance", own), corrected=corrected)


def _shape_to_data(shape: Shape) -> dict[str, Any]:
    def listed(tails: Tails) -> dict[str, Any]:
        return {name: np.asarray(values).tolist() for name, values in tails._asdict().items()}

    data = listed(shape.rows) | {"leaning": shape.leaning.tolist(), "leverage": shape.leverage}
    data |= {name: getattr(shape, name).tolist() for name in ("tilt", "reach", "event_size")}
    if shape.shift is not None:
        data["shift"] = shape.shift.tolist()
    return data if shape.clusters is None else data | {"of_clusters": listed(shape.clusters)}


def _shape_from_data(data: dict[str, Any], equations: int, size: int) -> Shape:
    def tails(given: dict[str, Any]) -> Tails:
        kurtosis = numbers(given, "kurtosis", equations, low=0)
        asymmetry = numbers(given, "asymmetry", equations)
        return Tails(kurtosis, asymmetry, float(numbers(given, "units", low=1e-300)))

    return Shape(
        tails(data),
        tails(data["of_clusters"]) if "of_clusters" in data else None,
        numbers(data, "leaning", equations, size),
        numbers(data, "tilt", equations, size),
        numbers(data, "reach", size),
        numbers(data, "event_size", equations),
        float(numbers(data, "leverage", low=0)),
        np.zeros(equations, dtype=bool),
        shift=numbers(data, "shift", size) if "shift" in data else None,
    )


def _moments_to_data(moments: Moments) -> dict[str, Any]:
    return {
        "true": writable_covariance(moments.true),
        "expected": writable_variances(moments.expected),
        "squares": moments.squares.tolist(),
        "bounds": [
            {"among": among.tolist(), "quartic": writable_variances(quartic), "rank": float(rank)}
            for among, quartic, rank in moments.bounds
        ],
    }


def _moments_from_data(data: dict[str, Any], size: int) -> Moments:
    if not isinstance(data["bounds"], list) or len(data["bounds"]) not in (1, 2):
        raise ValueError("'bounds' must list one or two")
    bounds = [
        Bound(
            flags(bound, "among", size),
            variances(bound, "quartic", size, size),
            float(numbers(bound, "rank", low=1)),
        )
        for bound in data["bounds"]
    ]
    squares = numbers(data, "squares", size, low=0, high=LARGEST**2)
    true, expected = covariance(data, "true", size), variances(data, "expected", size, size)
    return Moments(true, expected, squares, bounds)
