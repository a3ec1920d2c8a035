"""The formulas of a surrogate-index model, checked against its two frames."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from proxsurr.formula.frames import Frame
from proxsurr.formula.namespace import Namespace
from proxsurr.formula.roles import BridgeFormula, EffectFormula, parse_effect


class Specification(NamedTuple):
    """The bridge and the effect regression."""

    bridge: BridgeFormula
    effect: EffectFormula

    @classmethod
    def parse(
        cls,
        formula: str,
        instruments: str | None,
        treatment: str,
        effect: str | None,
        control: Any,
        estimand: str,
        frames: Sequence[Frame],
    ) -> "Specification":
        """Read the formulas. `frames` holds the experimental frame, then the observational one."""
        namespace, (trial, records) = Namespace(frames), frames
        bridge = BridgeFormula.parse(formula, instruments, namespace)
        regression = parse_effect(effect, treatment, control, estimand, bridge, namespace)
        records.require(bridge.columns)
        trial.require(bridge.index_columns + regression.part.columns)
        trial.keep_if_present(bridge.columns)
        return cls(bridge, regression)
