"""What the coverage scripts share: seeded draws in parallel, and a Markdown table."""

import argparse
import zlib

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config


def options(description, tables):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--table", choices=tables, help="by default, all of them")
    parser.add_argument("--draws", type=int, help="by default, as many as the docs report")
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
    low, high = result.conf_int().iloc[0]
    return low <= truth <= high


def percent(values):
    return f"{100 * np.mean(values):.1f}"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(":--", *["--:"] * (len(cells) - 1))
