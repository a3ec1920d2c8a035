"""Bring the seed, the weights and the clusters to the parts nested in a scikit-learn estimator.

Metadata routing cannot do this: it needs a request on every part, and some estimators, such as
AdaBoost, refuse weights while it is on. This module loads scikit-learn, so import it late.
"""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import pandas as pd
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaseEnsemble
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from proxsurr.core.arrays import Floats, Positions
from proxsurr.errors import ProxsurrError

_BOOSTERS = {"lightgbm", "xgboost"}
_REFUSED_BY_BOOSTERS = re.compile(r'[\[\]{}":,<]')


def prepared_copy(learner: Any, seed: int, clusters: Positions | None, weighted: bool) -> Any:
    """Give an unfitted copy whose parts are seeded, split by cluster and pass weights on."""
    model = deepcopy(clone(learner, safe=False))  # A frozen estimator's clone is itself.
    for part in list(_parts(model)):
        if getattr(part, "random_state", 0) is None:
            part.random_state = seed
        if _needs_groups(getattr(part, "cv", None)):
            part.cv = _ClusterSplitter(part.cv, clusters)
        if weighted and type(part) is Pipeline:
            part.__class__ = _WeightedPipeline  # In place, as it may lie in a list or a grid.
    if weighted and (unweighted := _unweighted_model(model)) is not None:
        raise ProxsurrError(
            f"{type(unweighted).__name__} would ignore weights=, because its fit has no "
            "sample_weight argument. Use a learner that has one."
        )
    return model


def weight_arguments(model: Any, weights: Floats) -> dict[str, Floats]:
    """Give the arguments of `fit` that carry weights to a model, or to each step that can."""
    if not isinstance(model, Pipeline):
        return {"sample_weight": weights}
    *transformers, last = model.steps
    steps = [(name, step) for name, step in transformers if _transformer_takes_weights(step)]
    return {
        f"{name}__{keyword}": weights
        for name, step in [*steps, last]
        for keyword in weight_arguments(step, weights)
    }


def accepted_names(model: Any, names: list[str]) -> list[str]:
    """Respell the column names that LightGBM and XGBoost refuse, unless the model selects them."""
    parts = list(_parts(model))
    packages = {base.__module__.split(".")[0] for part in parts for base in type(part).__mro__}
    if not packages & _BOOSTERS:
        return names
    selected = {part for part in parts if isinstance(part, str)}
    accepted: list[str] = []
    for name in names:
        spelling = name if name in selected else _REFUSED_BY_BOOSTERS.sub("_", name)
        while spelling != name and spelling in names + accepted:
            spelling += "_"
        accepted.append(spelling)
    return accepted


class _WeightedPipeline(Pipeline):
    """A pipeline that takes `sample_weight`, which is all that a search or an ensemble passes."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Any:
        """Fit the steps, with the weights."""
        if sample_weight is not None:
            params |= weight_arguments(self, sample_weight)
        return super().fit(X, y, **params)


class _ClusterSplitter:
    """A splitter such as GroupKFold, which finds the clusters of the rows that it is given."""

    def __init__(self, splitter: Any, clusters: Positions | None) -> None:
        if clusters is None:
            raise ProxsurrError(
                f"The learner's {type(splitter).__name__} needs clusters, and this fit has none. "
                'Pass cov_type="cluster" and groups=, or use KFold.'
            )
        self._splitter, self._clusters = splitter, clusters

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        """Yield training and test rows."""
        return self._splitter.split(X, y, self._groups(X))

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Count the splits."""
        return self._splitter.get_n_splits(X, y, self._groups(X))

    def _groups(self, features: Any) -> Positions:
        if isinstance(features, pd.DataFrame):  # Its labels are positions in the training rows.
            return self._clusters[features.index]
        if features is None or features.shape[0] == len(self._clusters):
            return self._clusters
        raise ProxsurrError(
            f"{type(self._splitter).__name__} gets some of the rows without their labels, so "
            "their clusters are unknown. Give it to the outermost search, or use KFold."
        )


def _children(part: Any) -> list[Any]:
    if isinstance(part, Mapping):
        return list(part.values())
    if isinstance(part, list | tuple):
        return list(part)
    if hasattr(part, "get_params") and not isinstance(part, type):
        return list(part.get_params(deep=False).values())
    return []


def _parts(part: Any) -> Iterator[Any]:
    """Yield everything in an estimator's settings, with splitters and a search's candidates."""
    yield part
    for child in _children(part):
        yield from _parts(child)


def _needs_groups(cv: Any) -> bool:
    return hasattr(cv, "split") and bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def _inner_models(part: Any) -> Iterator[Any]:
    """Yield the models directly inside an estimator, leaving out transformers."""
    for child in _children(part):
        if not hasattr(child, "fit"):
            yield from _inner_models(child)
        elif hasattr(type(child), "predict"):
            yield child


def _unweighted_model(model: Any) -> Any:
    """Find a model behind the predictions that takes no weights, if there is one."""
    if isinstance(model, Pipeline):
        last = model.steps[-1][1]
        return _unweighted_model(last) if hasattr(type(last), "predict") else None
    # Bagging and boosting draw rows by weight for a model that takes none.
    inner = [] if isinstance(model, BaseEnsemble) else list(_inner_models(model))
    if inner or isinstance(model, TransformedTargetRegressor):
        return next((found for found in map(_unweighted_model, inner) if found is not None), None)
    return None if has_fit_parameter(model, "sample_weight") else model


def _transformer_takes_weights(step: Any) -> bool:
    if isinstance(step, Pipeline):
        return _transformer_takes_weights(step.steps[-1][1])
    if isinstance(step, SelectFromModel | RFE):
        return type(step) in (SelectFromModel, RFE) and _unweighted_model(step) is None
    if not hasattr(step, "fit") or not has_fit_parameter(step, "sample_weight"):
        return False
    request = getattr(get_routing_for_object(step), "fit", None)
    return request is None or request.requests.get("sample_weight") is not False
