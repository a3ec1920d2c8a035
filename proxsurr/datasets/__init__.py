"""The Job Corps data, and simulated designs with known effects."""

from proxsurr.datasets.job_corps import job_corps_published, load_job_corps
from proxsurr.datasets.simulated import SimulatedData, discrete_population, simulate_gaussian

__all__ = [
    "SimulatedData",
    "discrete_population",
    "job_corps_published",
    "load_job_corps",
    "simulate_gaussian",
]
