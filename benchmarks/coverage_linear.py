"""Coverage of the default interval from strong proxies to none, and the tests' size and power."""

import re
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from simulation import (
    CONVENTIONAL_COLUMNS,
    INTERVAL_COLUMNS,
    covers,
    interval_cells,
    measure,
    options,
    percent,
    print_header,
    print_row,
    simulate,
)

import proxsurr as ps

ROWS = 2000
STRONG, MODERATE, WEAK, NONE = 1.0, 0.08, 0.02, 0.0


def draw_sample(
    rng,
    experimental,
    strength=STRONG,
    proxies=1,
    instruments=1,
    heteroskedastic=False,
    clusters=None,
    weighted=False,
    varying=False,
    confounding=1.5,
    effect=1.0,
    shift=0.2,
    moves_proxy=0.0,
    invalid=0.0,
    proxy_noise=0.5,
):
    """The Gaussian design, with one confounder for each proxy and optional complications."""
    size = 2 * ROWS if weighted else ROWS
    group = rng.integers(clusters or 1, size=size)

    def noise(*shape):
        own = rng.standard_normal((*shape, size))
        if not clusters:
            return own
        return 0.8**0.5 * own + 0.2**0.5 * rng.standard_normal((*shape, clusters))[..., group]

    x, u = noise(), noise(proxies) + shift * experimental
    if clusters:  # Whole clusters are treated, half of them.
        a = rng.permutation(clusters)[group] % 2
    else:
        a = rng.random(size) < expit(1 + x if varying else 0.5 * x)
    a = a * experimental
    s = a * (effect + varying * x) + 0.7 * u.sum(axis=0) / proxies**0.5 + 0.5 * x + noise()
    z_noise, y_noise = noise(instruments), noise()
    z = strength * u[np.arange(instruments) % proxies] + 0.3 * s + 0.5 * z_noise
    spread = np.sqrt(0.1 + z_noise[0] ** 2) if heteroskedastic else 1
    w = u + moves_proxy * a + proxy_noise * spread * noise(proxies)
    y = s + confounding * u.sum(axis=0) + x + invalid * z[-1] + spread * y_noise
    columns = {"A": a, "S": s, "X": x, "Y": y, "group": group + (clusters or 0) * experimental}
    columns |= {f"W{i}": v for i, v in enumerate(w)} | {f"Z{i}": v for i, v in enumerate(z)}
    frame = pd.DataFrame(columns)
    if weighted:  # Selection depends on the outcome, so ignoring the weights is biased.
        chance = 0.15 + 0.7 * expit((2 * a - 1) * s if experimental else y_noise * s)
        frame = frame.assign(weight=1 / chance)[rng.random(size) < chance]
    return frame


def fits(rng, proxies=1, instruments=1, method="2sls", **design):
    """Draw a study, and give the calls for its default, conventional and additive-only fits."""
    frames = [
        draw_sample(rng, e, proxies=proxies, instruments=instruments, **design) for e in (1, 0)
    ]
    build = partial(
        ps.ProximalSurrogateIndex.from_formula,
        "Y ~ S + X | " + " + ".join(f"W{i}" for i in range(proxies)),
        instruments=" + ".join(f"Z{i}" for i in range(instruments)),
        treatment="A",
        effect="A * (X)" if design.get("varying") else "A + X",
        experimental=frames[0],
        observational=frames[1],
        weights="weight" if design.get("weighted") else None,
    )
    groups, cov_type = ("group", "CR1") if design.get("clusters") else (None, "HC0")
    common = {"method": method, "groups": groups}
    return (
        lambda: build().fit(**common),
        lambda: build(estimand="regression").fit(cov_type=cov_type, weak_robust=False, **common),
        lambda: build(estimand="regression").fit(**common),
    )


def gaussian_draw(sizes, rng):
    data = ps.datasets.simulate_gaussian(*sizes, seed=rng)
    frames = {"experimental": data.experimental, "observational": data.observational}
    build = partial(ps.ProximalSurrogateIndex.from_formula, treatment="A", effect="A + X", **frames)
    fits = build("Y ~ S + X").fit(), build("Y ~ S + X | W", instruments="Z").fit()
    truth = data.true_effect
    return [value for fit in fits for value in (fit.params["A"] - truth, covers(fit, truth))]


def gaussian(draws, jobs, only):
    print_header(
        "Rows (experimental, observational)", "Standard: bias", "covers", "Proximal: bias", "covers"
    )
    for sizes in [(2000, 2000), (5000, 500)]:
        if not re.search(only, str(sizes)):
            continue
        found = simulate(f"gaussian {sizes}", partial(gaussian_draw, sizes), draws, jobs)
        cells = [
            f"{found[0].mean():.3f}",
            percent(found[1]),
            f"{found[2].mean():.3f}",
            percent(found[3]),
        ]
        print_row(f"{sizes[0]:,} and {sizes[1]:,}", *cells)


def weak_draw(design, rng):
    default, conventional, additive = fits(rng, **design)
    return measure(1, rng, default, conventional, narrower=additive)


def weak(draws, jobs, only):
    cells = [("Plain", {"strength": s}) for s in (NONE, WEAK, MODERATE, STRONG)]
    cells += [("Plain", {"instruments": 3, "strength": s}) for s in (WEAK, STRONG)]
    cells += [("Plain", {"instruments": 5, "strength": s}) for s in (NONE, WEAK, STRONG)]
    cells += [
        ("Plain", {"proxies": 2, "instruments": 2, "strength": s}) for s in (NONE, MODERATE, STRONG)
    ]
    cells += [("Plain", {"proxies": 2, "instruments": 4, "strength": s}) for s in (WEAK, STRONG)]
    complications = [
        ("Noisy W", {"proxy_noise": 2}),
        ("Noisy W", {"proxy_noise": 2, "instruments": 5}),
        ("Heteroskedastic", {"heteroskedastic": True}),
        ("Heteroskedastic", {"heteroskedastic": True, "instruments": 3}),
        ("30 clusters", {"clusters": 30}),
        ("30 clusters", {"clusters": 30, "instruments": 5}),
        ("300 clusters", {"clusters": 300}),
        ("Informative weights", {"weighted": True}),
        ("Chances and effects vary with X", {"varying": True}),
    ]
    cells += [
        (name, design | {"strength": s}) for name, design in complications for s in (WEAK, STRONG)
    ]
    cells += [
        ("Noisy W", {"proxy_noise": 2, "proxies": w, "instruments": z, "strength": s})
        for w, z, s in [(2, 2, MODERATE), (2, 6, MODERATE), (3, 5, 0.15)]
    ]
    cells += [
        (
            "Heteroskedastic, two-step GMM",
            {"heteroskedastic": True, "instruments": 3, "method": "gmm", "strength": STRONG},
        )
    ]
    print_header("Design", "W", "Z", "Strength", *INTERVAL_COLUMNS, *CONVENTIONAL_COLUMNS)
    for name, design in cells:
        if re.search(only, f"{name} {design}"):
            found = simulate(f"{name} {design}", partial(weak_draw, design), draws, jobs)
            counts = design.get("proxies", 1), design.get("instruments", 1), design["strength"]
            print_row(name, *(f"{count:g}" for count in counts), *interval_cells(found))


def rejections(design, names, rng):
    default, *_ = fits(rng, **design)
    result = default()
    found = {name: getattr(result, name) for name in names}
    return {
        name: (test() if callable(test) else test).pvalue < 0.05 for name, test in found.items()
    }


def tests(draws, jobs, only):
    """The first three tests share a design that meets their nulls. Overlap needs its own."""
    null, alike = {"confounding": 0, "instruments": 3}, {"effect": 0, "shift": 0}
    cells = {
        "confounding_test": (null, {"confounding": 0.2}, "U's effect on Y is 0.2"),
        "balance_test": (null, {"moves_proxy": 0.15}, "A moves W by 0.15"),
        "j_stat": (null, {"invalid": 0.15}, "one Z moves Y by 0.15"),
        "overlap_test": (alike, {"shift": 0.15}, "U shifts by 0.15"),
    }
    print_header("Test", "Size", "Size, 30 clusters", "Size, 300 clusters", "Power", "Against")
    for design in (null, alike):
        names = [
            name for name, cell in cells.items() if cell[0] is design and re.search(only, name)
        ]
        nulls = [design | {"clusters": count} for count in (None, 30, 300)] if names else []
        sizes = [simulate(f"null {d}", partial(rejections, d, names), draws, jobs) for d in nulls]
        for name in names:
            _, change, words = cells[name]
            power = simulate(name, partial(rejections, design | change, [name]), draws // 10, jobs)
            print_row(f"`{name}`", *(percent(found[name]) for found in [*sizes, power]), words)


if __name__ == "__main__":
    chosen = options(__doc__, ["gaussian", "weak", "tests"])
    for table in chosen.tables:
        globals()[table](chosen.draws or 2000, chosen.jobs, chosen.only)
