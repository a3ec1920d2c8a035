"""Two designs in which an unobserved U confounds the surrogate and the outcome."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import scipy

from proxsurr.errors import check_count


@dataclass(frozen=True, eq=False)
class SimulatedData:
    """Two samples and the truth.

    Attributes
    ----------
    experimental : pandas.DataFrame
        The columns A, S, X and W.
    observational : pandas.DataFrame
        The columns Y, S, X, W and Z.
    true_effect : float
        The average effect of A on Y in the experiment's population.
    """

    experimental: pd.DataFrame
    observational: pd.DataFrame
    true_effect: float


def simulate_gaussian(
    n_experimental: int = 2000,
    n_observational: int = 2000,
    *,
    curvature: float = 0.0,
    proxy_strength: float = 1.0,
    reveal: bool = False,
    seed: int | np.random.Generator = 0,
) -> SimulatedData:
    """Draw from the Gaussian design, whose effect is ``1 + 1.28 * curvature``.

    With each e an independent standard normal::

        X = e      U = e + 0.2 in the experiment, and e elsewhere
        A ~ Bernoulli(expit(0.5 X)) in the experiment, and 0 elsewhere
        S = A + 0.7 U + 0.5 X + e
        W = U + 0.5 e
        Z = proxy_strength U + 0.3 S + 0.5 e
        Y = S + curvature S^2 + 1.5 U + X + e

    Assignment depends on X, so the effect regression must include it.

    Parameters
    ----------
    n_experimental, n_observational : int
        The sample sizes.
    curvature : float
        With zero, the bridge ``Y ~ S + X | W`` is right.
    proxy_strength : float
        With zero, Z says nothing about U beyond S.
    reveal : bool
        Whether the experiment also gets Y and Z, for diagnostics and validation.
    seed : int or numpy.random.Generator
        The source of randomness.

    Returns
    -------
    SimulatedData
    """
    check_count("n_experimental", n_experimental, 1)
    check_count("n_observational", n_observational, 1)
    rng = np.random.default_rng(seed)

    def draw(size: int, experimental: bool) -> pd.DataFrame:
        x, u, *noise = rng.standard_normal((6, size))
        treated = rng.random(size) < scipy.special.expit(0.5 * x)
        u, a = (u + 0.2, treated.astype(int)) if experimental else (u, 0)
        s = a + 0.7 * u + 0.5 * x + noise[0]
        w = u + 0.5 * noise[1]
        z = proxy_strength * u + 0.3 * s + 0.5 * noise[2]
        y = s + curvature * s**2 + 1.5 * u + x + noise[3]
        return pd.DataFrame({"A": a, "Y": y, "S": s, "X": x, "W": w, "Z": z})

    experiment = draw(n_experimental, experimental=True).drop(columns=[] if reveal else ["Y", "Z"])
    records = draw(n_observational, experimental=False).drop(columns="A")
    return SimulatedData(experiment, records, 1 + 1.28 * curvature)


def discrete_population() -> SimulatedData:
    """Give a whole population in which U, W, Z, S and X are binary.

    Each row is one combination of values, with its probability in the column `weight` and the
    mean outcome in Y. U confounds the treatment too in the observational sample. With
    ``weights="weight"``, the saturated model ``Y ~ S * X | W + W:S + W:X + W:S:X``, its
    instruments alike and ``effect="A * X"``, every estimator is exact.

    Returns
    -------
    SimulatedData
    """
    cells = pd.DataFrame(product([0, 1], repeat=6), columns=list("XUASWZ"))
    x, u, a, s, w, z = cells.to_numpy().T

    def chance(value: Any, probability: Any) -> Any:
        return np.where(value, probability, 1 - probability)

    def surrogate(treated: Any) -> Any:
        return 0.15 + 0.3 * treated + 0.25 * u + 0.05 * x + 0.15 * treated * x

    def outcome(surrogate: Any) -> Any:
        return 1 + 2 * surrogate + 3 * u + x + surrogate * u - 0.5 * surrogate * x

    common = chance(s, surrogate(a)) * chance(w, 0.15 + 0.6 * u + 0.1 * x)
    common = common * chance(z, 0.1 + 0.6 * u + 0.15 * s + 0.05 * x)
    trial = common * chance(x, 0.6) * chance(u, 0.4 + 0.2 * x) * chance(a, 0.3 + 0.35 * x)
    field = common * chance(x, 0.45) * chance(u, 0.3 + 0.3 * x) * chance(a, 0.2 + 0.5 * u)
    cells["Y"] = outcome(s)
    return SimulatedData(
        cells.assign(weight=trial).groupby(list("ASXW"), as_index=False)["weight"].sum(),
        cells.assign(weight=field).groupby(list("YSXWZ"), as_index=False)["weight"].sum(),
        float(trial @ (outcome(surrogate(1)) - outcome(surrogate(0)))),
    )
