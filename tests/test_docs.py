"""The Python in the README and the docs runs, page by page, in an empty folder."""

import re

import pytest
from support import ROOT

import rsa_jax

PAGES = [
    page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if "```" in page.read_text()
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            page, id=page.name, marks=[pytest.mark.slow] * (page.stem in ("extending", "fitting", "tutorial"))
        )
        for page in PAGES
        if blocks(page, "python")
    ],
)
def test_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "docs"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)


def test_experiment_files_load(tmp_path):
    found = [block for page in PAGES for block in blocks(page, "toml")]
    assert found
    for block in found:
        (tmp_path / "example.toml").write_text(block)
        rsa_jax.load(tmp_path / "example.toml")
