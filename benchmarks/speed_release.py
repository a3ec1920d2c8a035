"""Compare with release 0.1.0, from a checkout of it. Each run has its own process and 4 GB.

Needs Linux.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from generated import FORMULA, S, model, sample, samples
from simulation import print_header, print_row
from timing import fastest, resident

import proxsurr as ps

IS_RELEASE = not hasattr(ps, "ExperimentResults")
MOST_BYTES, MOST_SECONDS = 4 * 2**30, 600


def conventional(rows, folder):
    exp, obs = samples(rows)
    if IS_RELEASE:
        return lambda: model(exp, obs).fit().bse
    return lambda: model(exp, obs, estimand="regression").fit(cov_type="HC0", weak_robust=False).bse


def loaded(formula, instruments, folder):
    records, trial = sample(50_000, 1, False), sample(2000, 0, True)
    ps.fit_index(formula, instruments=instruments, observational=records).save(folder / "index")
    index = ps.load_index(folder / "index")
    if IS_RELEASE and instruments:  # The interval that is now the default.
        return lambda: index.estimate(trial, treatment="a").weak_robust_set()
    return lambda: index.estimate(trial, treatment="a").conf_int()


def many_arms(folder):
    exp, obs = samples(5000)
    return lambda: model(exp.assign(a=np.arange(5000) % 100), obs, control=0).fit().summary()


def many_proxies(count, folder):
    rng, (exp, obs) = np.random.default_rng(2), samples(500_000)
    for number in range(count):
        ours, theirs = rng.standard_normal((2, len(exp)))
        exp[f"w{number}"] = ours + rng.standard_normal(len(exp))
        obs[[f"w{number}", f"z{number}"]] = theirs[:, None] + rng.standard_normal((len(obs), 2))
    proxies, instruments = (" + ".join(f"{kind}{k}" for k in range(count)) for kind in "wz")
    return lambda: model(exp, obs, f"y ~ {S} + x | {proxies}", instruments).fit().summary()


def saved(levels, absorbed, folder):
    records = sample(50_000, 1, False).assign(level=np.arange(50_000) % levels)
    formula, options = "y ~ s0 + C(level) | w", {"instruments": "z", "observational": records}
    if absorbed and not IS_RELEASE:
        formula, options = "y ~ s0 | w", options | {"absorb": "level"}
    return lambda: ps.fit_index(formula, **options).save(folder / "saved")


CASES = {
    "HC0, 5,000 rows": partial(conventional, 5000),
    "HC0, 500,000 rows": partial(conventional, 500_000),
    "2,000 rows on a loaded standard index": partial(loaded, f"y ~ {S} + x", None),
    "2,000 rows on a loaded proximal index": partial(loaded, FORMULA, "z"),
    "Summary, 100 arms, 5,000 rows": many_arms,
    "Summary, 10 proxies": partial(many_proxies, 10),
    "Summary, 20 proxies": partial(many_proxies, 20),
    "Fit and save 1,000 levels, now absorbed": partial(saved, 1000, True),
    "Fit and save 1,995 dummies": partial(saved, 1995, False),
}


def run(name):
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    model(*samples(500)).fit().summary()  # Imports.
    with tempfile.TemporaryDirectory() as folder:
        call, start = CASES[name](Path(folder)), time.perf_counter()
        call()
        seconds = time.perf_counter() - start
        seconds = fastest(call)[1] if seconds < 3 else seconds
        size = sum(file.stat().st_size for file in Path(folder).glob("saved")) / 1e6
    print(json.dumps([seconds, resident("VmHWM"), size]))


def cell(name, path):
    environment = os.environ | ({"PYTHONPATH": path} if path else {})
    command = [sys.executable, __file__, "--run", name]
    try:
        done = subprocess.run(command, env=environment, capture_output=True, timeout=MOST_SECONDS)
    except subprocess.TimeoutExpired:
        return f"over {MOST_SECONDS} s"
    if done.returncode:
        return "out of memory" if b"MemoryError" in done.stderr else "fails"
    seconds, peak, size = json.loads(done.stdout)
    shown = f"{1000 * seconds:.1f} ms" if seconds < 1 else f"{seconds:.1f} s, {peak:,.0f} MB"
    return f"{shown}; file {size:.3g} MB" if size else shown


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", nargs="?", help="the folder with release 0.1.0")
    parser.add_argument("--only", default="", help="keep the rows whose names match this pattern")
    parser.add_argument("--run", help=argparse.SUPPRESS)
    chosen = parser.parse_args()
    if chosen.run:
        run(chosen.run)
    else:
        print_header("Call", "Release 0.1.0", "Now")
        for case in filter(partial(re.search, chosen.only), CASES):
            print_row(case, cell(case, chosen.release), cell(case, None))
