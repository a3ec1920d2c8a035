"""Names for the array types in signatures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]  # float64; NumPy's own annotations cannot keep track of that.
Positions = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
