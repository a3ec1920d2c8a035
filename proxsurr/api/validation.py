"""The paper's validation design, as users call it."""

from typing import Any

from proxsurr.analysis.validation import Splitting, run_validation
from proxsurr.api.model import resolve_inputs
from proxsurr.errors import check_choice
from proxsurr.formula.experiment import EffectFormula
from proxsurr.formula.frames import Frame
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.roles import BridgeFormula, parse_effect
from proxsurr.formula.specification import Specification
from proxsurr.report.validation import ValidationResults


def validate(
    formula: str,
    *,
    instruments: str | None = None,
    treatment: str,
    effect: str | None = None,
    data: Any,
    splits: int | str = 1,
    experimental_share: float = 0.5,
    seed: int = 0,
    benchmark: str = "regression",
    weights: str | None = None,
    control: Any = None,
    cov_type: str = "HC0",
    groups: str | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> ValidationResults:
    """Test the surrogate indices on an experiment whose long-term outcome is known.

    Each split hides the outcome in one part of the rows and the treatment in the other, and
    gives the estimates of the paper's Tables 3 and 4. Levels and transforms are learned once,
    from all complete rows. A split that does not identify an estimate, as when a rare level falls
    on one side, is left out and counted; it is an error if more than a fifth are.

    Parameters
    ----------
    formula : str
        ``"Y ~ S + X | W"``. Several outcomes are joined by plus: ``"Y1 + Y2 ~ ..."``.
    instruments, treatment, effect, weights, control
        As for `ProximalSurrogateIndex.from_formula`.
    data : DataFrame
        The experiment, with every column.
    splits : int or str
        The number of random splits, or a 0/1 column that marks the experimental rows of one.
    experimental_share : float
        The share of the rows, or of the clusters, that a split makes experimental.
    seed : int
        Seeds the splits. The first split is the same however many follow.
    benchmark : {"regression", "aipw", "tmle"}
        The RCT row: the `effect` regression of the true outcome, or `TreatmentEffect`.
    cov_type, groups, n_jobs, progress
        As for `ProximalSurrogateIndex.fit_crossfit`. Random splits keep clusters whole.

    Returns
    -------
    ValidationResults
    """
    check_choice("benchmark", benchmark, ["regression", "aipw", "tmle"])
    frame = Frame(data, "data")
    frame.require_memory("validate")
    namespace = Namespace([frame])
    (rows,), variance = resolve_inputs([frame], weights, cov_type, groups)
    models = []
    for bridge in BridgeFormula.parse_each(formula, instruments, namespace):
        part = parse_effect(effect, treatment, bridge, namespace)
        models.append(Specification(bridge, EffectFormula(part, treatment, control)))
    options = Splitting(splits, experimental_share, seed, n_jobs, progress)
    return ValidationResults(
        run_validation(models, rows, variance, benchmark, options), benchmark, rows.groups
    )
