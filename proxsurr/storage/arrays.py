"""Read an index file's numbers, checking their type, shape and range."""

import base64
import math
from typing import Any

import numpy as np

from proxsurr.core.arrays import Floats, Mask

LARGEST = 1e149  # A variance is the square of such a number, and stays finite.
_ROUNDING = 1e-6
_MOST_LISTED = 100  # Nobody reads a larger matrix, and as text it takes gigabytes to write.


def numbers(
    data: dict[str, Any], key: str, *shape: int, low: float = -LARGEST, high: float = LARGEST
) -> Floats:
    """Read an array of this shape, or with no shape one number."""
    if isinstance(data[key], str) and len(shape) > 1 and shape[-1] == shape[-2]:
        array = _unpacked(data[key], key, shape)
    elif _has_shape(data[key], shape, {int, float}):
        array = np.array(data[key], dtype=float).reshape(shape)
    else:
        raise ValueError(f"{key!r} must be {' by '.join(map(str, shape)) or 1} number(s)")
    if not ((low - _ROUNDING <= array) & (array <= high + _ROUNDING)).all():
        raise ValueError(f"{key!r} must lie between {low:g} and {high:g}")
    return np.clip(array, low, high)


def count(data: dict[str, Any], key: str, low: int = 0, high: int = 2**53) -> int:
    """Read a whole number."""
    value = float(numbers(data, key, low=low, high=high))
    if not value.is_integer():
        raise ValueError(f"{key!r} must be a whole number")
    return int(value)


def flags(data: dict[str, Any], key: str, length: int) -> Mask:
    """Read a list of true and false."""
    if not _has_shape(data[key], (length,), {bool}):
        raise ValueError(f"{key!r} must be {length} times true or false")
    return np.array(data[key], dtype=bool)


def covariance(data: dict[str, Any], key: str, size: int) -> Floats:
    """Read a symmetric matrix under which no combination has a negative variance."""
    matrix = variances(data, key, size, size)
    if fault := _fault(matrix):
        raise ValueError(f"{key!r} {fault}")
    return matrix


def _fault(matrix: Floats) -> str | None:
    spread = np.sqrt(np.diag(matrix))
    spread[spread == 0] = _ROUNDING * spread.max() or 1.0
    correlation = matrix / spread
    correlation /= spread[:, None]
    if (correlation - correlation.T).max() > _ROUNDING:
        return "is not symmetric"
    np.fill_diagonal(correlation, np.diag(correlation) + _ROUNDING)
    try:
        np.linalg.cholesky(correlation)
    except np.linalg.LinAlgError:
        return "implies a negative variance"
    return None


def variances(data: dict[str, Any], key: str, *shape: int) -> Floats:
    """Read square matrices with variances on their diagonals."""
    matrices = numbers(data, key, *shape, low=-(LARGEST**2), high=LARGEST**2)
    if (np.diagonal(matrices, axis1=-2, axis2=-1) < 0).any():
        raise ValueError(f"{key!r} holds a negative variance")
    return matrices


def writable_variances(matrices: Floats) -> list[Any] | str:
    """Give symmetric matrices for the file, with zero where rounding left a diagonal negative.

    Small ones are lists. Of large ones, it is the lower triangles' float64 bytes, in base 64.
    """
    size = matrices.shape[-1]
    matrices = np.where(np.eye(size, dtype=bool), np.maximum(matrices, 0), matrices)
    if size <= _MOST_LISTED:
        return matrices.tolist()
    triangles = matrices[..., np.tri(size, dtype=bool)].astype("<f8")
    return base64.b64encode(triangles.tobytes()).decode()


def writable_covariance(matrix: Floats) -> list[Any] | str:
    """Give a covariance for the file, with any negative variance that rounding left taken out."""
    matrix = (matrix + matrix.T) / 2
    if np.diag(matrix).min() < 0 or _fault(matrix):
        spread = np.sqrt(np.abs(np.diag(matrix)) + 1e-14 * np.abs(matrix).max(axis=0) + 1e-300)
        spectrum, axes = np.linalg.eigh(matrix / spread / spread[:, None])
        root = spread[:, None] * axes * np.sqrt(np.maximum(spectrum, 0))
        matrix = root @ root.T
    return writable_variances(matrix)


def _unpacked(text: str, key: str, shape: tuple[int, ...]) -> Floats:
    count = math.prod(shape[:-1]) * (shape[-1] + 1) // 2
    if len(text) != 4 * math.ceil(8 * count / 3):
        raise ValueError(f"{key!r} must be {' by '.join(map(str, shape))} numbers")
    triangles = np.frombuffer(base64.b64decode(text, validate=True), "<f8").reshape(*shape[:-2], -1)
    matrices, lower = np.zeros(shape), np.tri(shape[-1], dtype=bool)
    matrices[..., lower] = matrices.swapaxes(-1, -2)[..., lower] = triangles
    return matrices


def _has_shape(values: Any, shape: tuple[int, ...], types: set[type]) -> bool:
    if not shape:
        return type(values) in types
    if not isinstance(values, list) or len(values) != shape[0]:
        return False
    if len(shape) == 1:
        return set(map(type, values)) <= types
    return all(_has_shape(row, shape[1:], types) for row in values)
