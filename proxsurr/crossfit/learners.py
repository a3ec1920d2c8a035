"""Fit a user's scikit-learn estimator on training rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from proxsurr.arrays import Floats
from proxsurr.errors import ProxsurrError


def check_learner(option: str, learner: Any, method: str, example: str) -> None:
    """Refuse an option that is not an instance with `fit` and `method`."""
    if isinstance(learner, type) or not (hasattr(learner, "fit") and hasattr(learner, method)):
        raise ProxsurrError(
            f"{option} must be an object with fit and {method}, such as {example}, not {learner!r}."
        )


def fit_learner(learner: Any, features: Floats, target: Floats, weights: Floats, seed: int) -> Any:
    """Fit a clone, with the seed wherever its `random_state` is unset."""
    from sklearn.base import clone

    model = clone(learner, safe=False)
    settings = model.get_params() if hasattr(model, "get_params") else {}
    unset = [key for key, v in settings.items() if key.endswith("random_state") and v is None]
    if unset:
        model.set_params(**dict.fromkeys(unset, seed))
    extra = {} if np.ptp(weights) == 0 else {_weight_keyword(model): weights / weights.mean()}
    try:
        model.fit(features, target, **extra)
    except (TypeError, ValueError) as error:
        advice = " With weights=, a learner must accept sample_weight." if extra else ""
        raise ProxsurrError(
            f"{type(model).__name__} could not be fitted: {error}.{advice}"
        ) from error
    return model


def fit_regressor(
    learner: Any, features: Floats, target: Floats, weights: Floats, seed: int
) -> Any:
    """Fit a model of a mean. A classifier serves for a 0/1 outcome alone."""
    if _is_classifier(learner) and not np.isin(target, (0, 1)).all():
        raise ProxsurrError(
            f"{type(learner).__name__} is a classifier, but the outcome is not 0/1. "
            "Use a regressor."
        )
    return fit_learner(learner, features, target, weights, seed)


def predict_mean(model: Any, features: Floats) -> Floats:
    """Predict with a model from `fit_regressor`."""
    if not len(features):
        return np.zeros(0)
    if _is_classifier(model):
        values = model.predict_proba(features) @ model.classes_
    else:
        values = model.predict(features)
    return checked_values(values, [(len(features),), (len(features), 1)], type(model).__name__)


def checked_values(values: object, shapes: Sequence[tuple[int, ...]], source: str) -> Floats:
    """Refuse a learner's predictions unless they are finite and have one of some shapes."""
    array = np.asarray(values, dtype=float)
    if array.shape not in shapes or not np.isfinite(array).all():
        raise ProxsurrError(
            f"{source} must predict finite values of shape {shapes[0]}, but gave shape "
            f"{array.shape} with {int((~np.isfinite(array)).sum())} that are not finite."
        )
    return array.reshape(shapes[0])


def _is_classifier(learner: Any) -> bool:
    return hasattr(learner, "predict_proba")


def _weight_keyword(model: Any) -> str:
    if hasattr(model, "steps"):
        name, last = model.steps[-1]
        return f"{name}__{_weight_keyword(last)}"
    return "sample_weight"
