"""Long-term treatment effects from short-term surrogates, under unobserved confounding."""

from typing import TYPE_CHECKING, Any

from proxsurr import datasets
from proxsurr.api.backtest import BacktestResults
from proxsurr.api.base_index import BaseIndex
from proxsurr.api.bridge_results import BridgeResults
from proxsurr.api.checks import HypothesisTest, IVDiagnostic, Sensitivity
from proxsurr.api.comparison import compare
from proxsurr.api.conditional import (
    ConditionalResults,
    ConfoundingFunction,
    ConfoundingResults,
    ExperimentalGrounding,
)
from proxsurr.api.confidence_set import ConfidenceSet
from proxsurr.api.cross_fitted import CrossFitted
from proxsurr.api.crossfit_results import CrossfitResults
from proxsurr.api.curves import (
    plot_backtest,
    plot_horizon,
    plot_overlap,
    plot_robust_pvalues,
    plot_sensitivity,
)
from proxsurr.api.estimates import Estimates
from proxsurr.api.experiments import ExperimentResults
from proxsurr.api.horizon import HorizonCurve, horizon_curve
from proxsurr.api.index import FittedIndex
from proxsurr.api.index_results import IndexResults
from proxsurr.api.indices import MultipleOutcomeIndex, fit_index, load_index
from proxsurr.api.linear_results import LinearResults
from proxsurr.api.moment_results import MomentResults
from proxsurr.api.outcomes import MultipleOutcomeResults
from proxsurr.api.plots import plot_decomposition, plot_estimates, plot_validation
from proxsurr.api.power import PowerAnalysis
from proxsurr.api.results import ArmResults, Results
from proxsurr.api.seen_outcome_results import SeenOutcomeResults
from proxsurr.api.surrogate_index import ProximalSurrogateIndex
from proxsurr.api.treatment_effect import TreatmentEffect, TreatmentEffectResults
from proxsurr.api.validation import ValidationResults, validate
from proxsurr.errors import ProxsurrError
from proxsurr.formula.treatment import Arms
from proxsurr.nuisance.bridges import BridgeEquation, BridgeLearner
from proxsurr.nuisance.kernel import KernelBridge
from proxsurr.report.mathematics import Math
from proxsurr.report.table import Table

if TYPE_CHECKING:
    from proxsurr.report.summary import Summary

__version__ = "0.2.0.dev0"

__all__ = [
    "ArmResults",
    "Arms",
    "BacktestResults",
    "BaseIndex",
    "BridgeEquation",
    "BridgeLearner",
    "BridgeResults",
    "ConditionalResults",
    "ConfidenceSet",
    "ConfoundingFunction",
    "ConfoundingResults",
    "CrossFitted",
    "CrossfitResults",
    "Estimates",
    "ExperimentResults",
    "ExperimentalGrounding",
    "FittedIndex",
    "HorizonCurve",
    "HypothesisTest",
    "IVDiagnostic",
    "IndexResults",
    "KernelBridge",
    "LinearResults",
    "Math",
    "MomentResults",
    "MultipleOutcomeIndex",
    "MultipleOutcomeResults",
    "PowerAnalysis",
    "ProximalSurrogateIndex",
    "ProxsurrError",
    "Results",
    "SeenOutcomeResults",
    "Sensitivity",
    "Summary",
    "Table",
    "TreatmentEffect",
    "TreatmentEffectResults",
    "ValidationResults",
    "compare",
    "datasets",
    "fit_index",
    "horizon_curve",
    "load_index",
    "plot_backtest",
    "plot_decomposition",
    "plot_estimates",
    "plot_horizon",
    "plot_overlap",
    "plot_robust_pvalues",
    "plot_sensitivity",
    "plot_validation",
    "validate",
]


def __getattr__(name: str) -> Any:
    if name != "Summary":
        raise AttributeError(f"module 'proxsurr' has no attribute {name!r}")
    from proxsurr.report.summary import Summary  # Late, since statsmodels loads slowly.

    return Summary
