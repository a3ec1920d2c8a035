"""Read linear restrictions as statsmodels writes them."""

from typing import Any

import numpy as np
import patsy

from proxsurr.core.arrays import Floats
from proxsurr.errors import ProxsurrError, listing


def parse_restrictions(restrictions: Any, names: list[str]) -> tuple[Floats, Floats]:
    """Give R and q such that the restrictions say R @ params = q."""
    try:
        parsed = patsy.DesignInfo(names).linear_constraint(restrictions)
    except (patsy.PatsyError, ValueError, TypeError) as error:
        raise ProxsurrError(
            f"The restriction {restrictions!r} cannot be read: {getattr(error, 'message', error)}. "
            f"Write it with the names {listing(names, 8)}, as in '{names[-1]} = 0'."
        ) from None
    return parsed.coefs, np.ravel(parsed.constants)
