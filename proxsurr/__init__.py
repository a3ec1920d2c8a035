"""Long-term treatment effects from short-term surrogates, under unobserved confounding."""

from proxsurr import datasets
from proxsurr.crossfit.bridges import BridgeEquation, BridgeLearner
from proxsurr.crossfit.kernel import KernelBridge
from proxsurr.errors import ProxsurrError
from proxsurr.fusion.confounding import ConfoundingFunction
from proxsurr.fusion.grounding import ExperimentalGrounding
from proxsurr.fusion.treatment_effect import TreatmentEffect
from proxsurr.linear.index import fit_index, load_index
from proxsurr.report.comparison import compare
from proxsurr.report.plots import (
    plot_estimates,
    plot_horizon,
    plot_overlap,
    plot_robust_pvalues,
    plot_sensitivity,
    plot_validation,
)
from proxsurr.study.horizon import horizon_curve
from proxsurr.study.validation import validate
from proxsurr.surrogate_index import ProximalSurrogateIndex

__version__ = "0.1.0"

__all__ = [
    "BridgeEquation",
    "BridgeLearner",
    "ConfoundingFunction",
    "ExperimentalGrounding",
    "KernelBridge",
    "ProximalSurrogateIndex",
    "ProxsurrError",
    "TreatmentEffect",
    "compare",
    "datasets",
    "fit_index",
    "horizon_curve",
    "load_index",
    "plot_estimates",
    "plot_horizon",
    "plot_overlap",
    "plot_robust_pvalues",
    "plot_sensitivity",
    "plot_validation",
    "validate",
]
