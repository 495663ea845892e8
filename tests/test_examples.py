"""The scripts, the notebooks and the code in the docs run, each in a clean process."""

import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parent.parent


def files(*patterns):
    paths = sorted(path for pattern in patterns for path in ROOT.glob(pattern))
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def run(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@files("models/*.py")
def test_script(path, tmp_path):
    out = run(path, "100", cwd=tmp_path)
    assert out
    assert "nan" not in out
    if errors := re.findall(r"Error of .*: +([\d.]+)", out):
        ours, baseline = map(float, errors)
        assert ours < baseline


@files("notebooks/*.ipynb")
def test_notebook(path, tmp_path, monkeypatch):
    monkeypatch.setenv("MTHOL_QUICK", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


@files(
    "README.md",
    "docs/estimators.md",
    "docs/posterior.md",
    "docs/prior.md",
    "docs/gp.md",
    "docs/solvers.md",
)
def test_page(path, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    run("-W", "error::UserWarning", "-c", "\n".join(blocks), cwd=tmp_path)
