"""Long-term treatment effects from short-term surrogates, under unobserved confounding."""

from proxsurr import datasets
from proxsurr.errors import ProxsurrError
from proxsurr.linear.index import fit_index, load_index
from proxsurr.surrogate_index import ProximalSurrogateIndex

__version__ = "0.1.0"

__all__ = ["ProximalSurrogateIndex", "ProxsurrError", "datasets", "fit_index", "load_index"]
