"""Fit 50 million observational rows from Parquet on two Dask workers.

Needs Linux, the extra [dask], the Job Corps data and about 1 GB of temporary disk.
"""

import argparse
import re
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
from distributed import Client, LocalCluster
from resampled import model, resample
from simulation import print_header, print_row

import proxsurr as ps

PARTITION_ROWS = 500_000


def peak_megabytes():
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def main(rows):
    data = ps.datasets.load_job_corps()
    exp = resample(data, "experimental", 1_000_000, 0)
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with tempfile.TemporaryDirectory() as folder:
        for part in range(rows // PARTITION_ROWS):
            frame = resample(data, "observational", PARTITION_ROWS, 1 + part)
            frame.assign(site=frame.index % 100_000).to_parquet(f"{folder}/part{part:04}.parquet")
        obs = dd.read_parquet(folder)
        clustered = {"cov_type": "CR1", "groups": {"observational": "site"}}
        print_header("Fit", "Rows", "Seconds to the SE", "To the summary", "Peak MB a worker")
        for name, options in {"Plain": {"cov_type": "HC0"}, "100,000 clusters": clustered}.items():
            # No memory limit, so that nothing is spilled to disk or restarted to stay small.
            with LocalCluster(memory_limit=0, **settings) as cluster, Client(cluster) as client:
                start = time.perf_counter()
                fit = model(exp, obs, estimand="regression").fit(weak_robust=False, **options)
                fitted = time.perf_counter() - start
                fit.summary()
                times = f"{fitted:.0f}", f"{time.perf_counter() - start:.0f}"
                peak = max(client.run(peak_megabytes).values())
            print_row(name, f"{fit.bridge.nobs:,}", *times, f"{peak:,.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    main(parser.parse_args().rows)
