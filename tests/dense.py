"""The corrected variance of a regression, from refits and n by n matrices."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import patsy

import proxsurr as ps


def matrix(terms, frame):
    return np.asarray(patsy.dmatrix(terms, frame))


class Jackknife(NamedTuple):
    """`changes` has the change in the estimate from deleting each unit, under the unit's label."""

    estimate: float
    changes: pd.Series
    scale: float
    df: float

    @property
    def variance(self):
        return self.scale * np.sum(self.changes**2)


def jackknife(x, y, contrast, units=None, weights=None):
    """Refit least squares without each unit, and take a'Wa / tr M and (tr M)^2 / tr M^2."""
    clustered = units is not None and len(set(units)) < len(x)  # One row shares no shock.
    units = np.arange(len(x)) if units is None else np.asarray(units)
    weights = np.ones(len(x)) if weights is None else np.asarray(weights)
    x, y = x * np.sqrt(weights)[:, None], np.asarray(y) * np.sqrt(weights)
    a, hat = contrast @ np.linalg.pinv(x), x @ np.linalg.pinv(x)
    residual_maker, changes, columns, shocked = np.eye(len(x)) - hat, {}, [], []
    for label in np.unique(units):
        own = units == label
        changes[label] = a @ y - contrast @ np.linalg.lstsq(x[~own], y[~own], rcond=None)[0]
        spectrum, axes = np.linalg.eigh(residual_maker[np.ix_(own, own)])
        axes, spectrum = axes[:, spectrum > 1e-9], spectrum[spectrum > 1e-9]
        c = (axes / spectrum) @ axes.T @ a[own]
        columns.append(residual_maker[:, own] @ c)
        shocked.append(c**2 @ weights[own] + (c @ np.sqrt(weights[own])) ** 2)
    b = np.column_stack(columns)
    m = b.T @ np.diag(weights) @ b
    scale, df = a**2 @ weights / np.trace(m), np.trace(m) ** 2 / np.trace(m @ m)
    if clustered:
        df = np.sqrt(df * min(df, np.sum(shocked) ** 2 / np.sum(np.square(shocked))))
    return Jackknife(a @ y, pd.Series(changes), scale, df)


def coefficient(terms, frame, name, outcome="Y", groups=None, weights=None):
    """The `jackknife` of one coefficient of a formula."""
    design = patsy.dmatrix(terms, frame)
    contrast = 1.0 * (np.array(design.design_info.column_names) == name)
    return jackknife(
        np.asarray(design), frame[outcome], contrast, frame.get(groups), frame.get(weights)
    )


def welch(*parts):
    """The variance and degrees of freedom of a sum, with each share one standard error higher."""
    variance, inverse = sum(part.variance for part in parts), 0
    for part in parts:
        error = part.variance * np.sqrt(2 / part.df)
        inverse += ((part.variance + error) / (variance + error)) ** 2 / part.df
    return variance, 1 / inverse


def experiment_alone(frame, effect, weights=None, **options):
    """A model whose index is exactly the frame's Y, so that only the experiment has an error."""
    exact = np.linspace(-1, 1, len(frame))
    return ps.ProximalSurrogateIndex.from_formula(
        "outcome ~ Y",
        treatment="A",
        effect=effect,
        experimental=frame,
        observational=pd.DataFrame({"Y": exact, "outcome": exact}),
        weights=weights and {"experimental": weights},
        **options,
    )
