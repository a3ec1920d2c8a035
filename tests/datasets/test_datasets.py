"""The Job Corps loader, against a server on loopback, and the simulators."""

import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pooch
import pytest
import statsmodels.formula.api as smf

import proxsurr as ps
from proxsurr.datasets import job_corps as loader


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Point the loader at a folder served on loopback, with an empty cache."""
    (tmp_path / "served").mkdir()
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    ) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(loader, "URL", f"http://127.0.0.1:{running.server_port}/JC.RData")
        monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
        monkeypatch.delenv(loader.VARIABLE, raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield running
        running.shutdown()


def test_the_download_is_cached(job_corps_path, server, tmp_path):
    (tmp_path / "served" / "JC.RData").write_bytes(job_corps_path.read_bytes())
    assert ps.datasets.load_job_corps().shape == (9240, 46)
    (tmp_path / "served" / "JC.RData").unlink()
    assert ps.datasets.load_job_corps().equals(ps.datasets.load_job_corps(job_corps_path))


def test_a_wrong_download_is_not_kept(server, tmp_path):
    (tmp_path / "served" / "JC.RData").write_text("Please log in")
    with pytest.raises(ps.ProxsurrError, match="wrong checksum"):
        ps.datasets.load_job_corps()
    assert not list((tmp_path / "cache").iterdir())


def test_offline_says_where_to_get_a_copy(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(ps.ProxsurrError, match=f"{loader.URL} .*PROXSURR_JOB_CORPS"):
        ps.datasets.load_job_corps()


def test_a_path_comes_before_the_variable(server, tmp_path, monkeypatch):
    monkeypatch.setenv(loader.VARIABLE, str(tmp_path / "absent"))
    with pytest.raises(ps.ProxsurrError, match="Point PROXSURR_JOB_CORPS"):
        ps.datasets.load_job_corps()
    (tmp_path / "other").write_text("a,b")
    with pytest.raises(ps.ProxsurrError, match="not causalweight's"):
        ps.datasets.load_job_corps(tmp_path / "other")


def test_the_gaussian_design_has_its_stated_effect():
    data = ps.datasets.simulate_gaussian(300_000, 10, curvature=0.5, reveal=True)
    fit = smf.ols("Y ~ A * (X + I(X**2 - 1))", data.experimental).fit(cov_type="HC0")
    assert abs(fit.params["A"] - data.true_effect) < 3 * fit.bse["A"]
    assert list(ps.datasets.simulate_gaussian().experimental) == ["A", "S", "X", "W"]
    assert list(data.observational) == ["Y", "S", "X", "W", "Z"]
