"""Run the Python blocks of the README and of each docs page, in order."""

import re
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
BLOCKS = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (
        blocks := re.findall(
            r"^```python\n(.*?)^```(?:\n\n```text\n(.*?)^```)?",
            page.read_text("utf-8"),
            re.M | re.S,
        )
    )
}


@pytest.mark.parametrize("page", BLOCKS)
def test_the_code_runs_and_prints_what_the_page_shows(page, request, tmp_path, monkeypatch, capsys):
    if any("load_job_corps" in code for code, _ in BLOCKS[page]):
        request.getfixturevalue("job_corps_path")
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__docs__"}
    for code, shown in BLOCKS[page]:
        exec(compile(code, page, "exec"), names)
        printed = capsys.readouterr().out
        assert [line for line in shown.splitlines() if line != "..." and line not in printed] == []
