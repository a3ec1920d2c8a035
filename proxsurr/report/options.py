"""Read the options that tables and plots share."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from proxsurr.errors import ProxsurrError


def listed(option: Any) -> list[Any]:
    """Read an option that is nothing, one value, or any collection of values."""
    if option is None:
        return []
    return list(option) if is_list_like(option) else [option]


def checked_labels(labels: Any) -> Mapping[str, str]:
    """Refuse labels that are not a mapping."""
    if isinstance(labels, pd.Series):
        return labels.to_dict()
    if labels is not None and not isinstance(labels, Mapping):
        raise ProxsurrError('labels must map names to labels, as in {"A": "Treated"}.')
    return labels or {}


def checked_published(published: Any) -> pd.DataFrame:
    """Refuse published figures that are not laid out as `job_corps_published` gives them."""
    indexed = isinstance(published, pd.DataFrame) and published.index.nlevels == 2
    if not indexed or not {"estimate", "se"} <= set(published):
        raise ProxsurrError(
            "published must be a DataFrame with the columns estimate and se, indexed by outcome "
            "and estimator, as datasets.job_corps_published() is."
        )
    return published[["estimate", "se"]]
