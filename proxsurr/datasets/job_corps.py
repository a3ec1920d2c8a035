"""The National Job Corps Study."""

import os
import warnings
from pathlib import Path

import pandas as pd

from proxsurr.errors import ProxsurrError

URL = (
    "https://raw.githubusercontent.com/cran/causalweight/"
    "09d4308f49626e649d40798faf25112db8f11a87/data/JC.RData"
)
SHA256 = "648193776d404c5f1a487722868bdcc4b58ae21e453ad4a066c409cfb8115e16"
VARIABLE = "PROXSURR_JOB_CORPS"
TIMEOUT_SECONDS = 10


def load_job_corps(path: str | os.PathLike[str] | None = None) -> pd.DataFrame:
    """Load the Job Corps experiment: 9,240 rows and 46 numeric columns.

    The study is by Schochet, Burghardt and Glazerman (2001). This extract comes from the R
    package causalweight, by Bodory, Huber and Kueck, under the MIT licence.

    Parameters
    ----------
    path : str or path, optional
        A copy of ``JC.RData``. By default, the file named by the environment variable
        ``PROXSURR_JOB_CORPS``; failing that, a checksummed download, cached for later calls.

    Returns
    -------
    pandas.DataFrame
        The rows in the file's order, numbered from 0.

    Raises
    ------
    ProxsurrError
        If the file cannot be found, downloaded or read.
    """
    import rdata

    file = Path(path or os.environ.get(VARIABLE) or _download()).expanduser()
    if not file.is_file():
        source = "path" if path else VARIABLE
        raise ProxsurrError(f"There is no file {file}. Point {source} at a copy of {URL}")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # About R's `omit` attribute.
            return rdata.read_rda(file)["JC"].reset_index(drop=True).rename(columns=str)
    except Exception:
        raise ProxsurrError(f"{file} is not causalweight's JC.RData. Get it from {URL}") from None


def _download() -> str:
    import pooch

    try:
        return pooch.retrieve(
            URL,
            f"sha256:{SHA256}",
            fname="JC.RData",
            path=pooch.os_cache("proxsurr"),
            downloader=pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS),
        )
    except (OSError, ValueError) as error:
        cause = "has the wrong checksum" if type(error) is ValueError else "could not be downloaded"
        raise ProxsurrError(
            f"The Job Corps data {cause} ({type(error).__name__}). Get {URL} another way, then "
            f"call load_job_corps(path) or set {VARIABLE} to its path."
        ) from None


def job_corps_published() -> pd.DataFrame:
    """Give the figures of Tables 3 and 4 in Hung and Chen (arXiv:2601.17712).

    They come from one random split, which the paper does not publish.

    Returns
    -------
    pandas.DataFrame
        The `estimate` and `se`, indexed by outcome and by the estimator's name in `validate`.
    """
    estimators = ["RCT", "Naive (1)", "Naive (2)", "Proximal", "OLS", "IV"]
    index = pd.MultiIndex.from_product(
        [["earny4", "pworky4"], estimators], names=["outcome", "estimator"]
    )
    estimates = [15.30, 7.05, 7.30, 16.43, 8.603, -0.125, 2.87, 0.80, 0.84, 3.50, 2.117, 0.546]
    errors = [5.49, 3.70, 3.69, 7.92, 4.286, 9.465, 1.14, 0.67, 0.67, 1.96, 0.933, 1.848]
    return pd.DataFrame({"estimate": estimates, "se": errors}, index=index)
