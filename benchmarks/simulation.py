"""What the coverage scripts share: seeded draws in parallel, and a Markdown table."""

import argparse
import zlib

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config

import proxsurr as ps

INTERVAL_COLUMNS = "Covers", "Refused", "Unbounded", "Over ideal"
CONVENTIONAL_COLUMNS = "Over Wald", "Wald covers"
SHARE_WITH_ENDS = 0.1


def options(description, tables):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--table", choices=tables, help="by default, all of them")
    parser.add_argument("--draws", type=int, help="by default, as many as the docs report")
    parser.add_argument(
        "--only", default="", help="keep the designs whose names match this pattern"
    )
    parser.add_argument("--jobs", type=int, default=-1)
    chosen = parser.parse_args()
    chosen.tables = [chosen.table] if chosen.table else tables
    return chosen


def simulate(name, draw, draws, jobs):
    """Call `draw(rng)` many times. A cell's seeds follow from its name alone."""
    seeds = [[zlib.crc32(name.encode()), number] for number in range(draws)]
    with parallel_config("loky", inner_max_num_threads=1):
        rows = Parallel(jobs)(delayed(draw)(np.random.default_rng(seed)) for seed in seeds)
    return pd.DataFrame(rows)


def covers(result, truth):
    """Whether the first estimate's set holds the truth. `conf_int` then does, as its hull."""
    return result.t_test((np.eye(1, len(result.params)), [truth])).pvalue >= 0.05


def measure(truth, rng, default, conventional=None, reloaded=None, narrower=None):
    """Call the default fit. A random tenth of draws also find its ends, and call the others.

    A quicker fit with the same estimate and a `narrower` set settles the other draws if it covers.
    """
    with_ends = rng.random() < SHARE_WITH_ENDS
    if narrower and not with_ends and covers(result := narrower(), truth):
        return {"error": result.params.iloc[0] - truth, "covers": True}
    try:
        result = default()
    except ps.ProxsurrError:
        return {"refused": True}
    error = result.params.iloc[0] - truth
    found = {"refused": False, "error": error, "covers": covers(result, truth)}
    if with_ends:
        low, high = result.conf_int().iloc[0]
        assert low <= truth <= high or not found["covers"]
        found["length"] = high - low
        if reloaded:
            found["same"] = np.allclose(reloaded(result).conf_int().iloc[0], [low, high], rtol=1e-6)
        if conventional:
            low, high = conventional().conf_int().iloc[0]
            found |= {"ratio": found["length"] / (high - low), "wald": low <= truth <= high}
    return found


def interval_cells(found):
    """Fill the columns. The ideal interval reaches a true quantile of the error on both sides."""
    if "length" not in found:
        return "-", percent(found["refused"]), "-", "-"
    lengths, ideal = found["length"].dropna(), 2 * found["error"].abs().quantile(0.95)
    rates = found["covers"].dropna(), found["refused"].dropna(), np.isinf(lengths)
    cells = [*map(percent, rates), lengths.median() / ideal]
    if "ratio" in found:
        cells += [found["ratio"].median(), f"{100 * found['wald'].dropna().mean():.0f}"]
    if "same" in found:
        cells.append(f"{100 * found['same'].dropna().mean():.0f}")
    return [c if isinstance(c, str) else f"{c:.2f}".replace("inf", "-") for c in cells]


def percent(values):
    return f"{100 * np.mean(values):.1f}"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(":--", *["--:"] * (len(cells) - 1))
