"""The scripts, the notebooks and the code in the docs run, each in a clean process."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
import simulate

import mthol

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


def blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


# The mesh tests run scaling.md, on two devices.
WITH_CODE = [p for p in PAGES if blocks(p, "python") and p.name != "scaling.md"]


@pytest.mark.parametrize("path", WITH_CODE, ids=lambda p: p.name)
def test_page(path, tmp_path):
    run("-W", "error::UserWarning", "-c", "\n".join(blocks(path, "python")), cwd=tmp_path)


@files("README.md", "docs/cli.md")
def test_commands(path, tmp_path):
    """On a stand-in for the Parkinsons file. Installing and testing are what CI itself does."""
    X, y = simulate.small()
    X.columns = ["age", "test_time", "HNR", "subject#"]
    table = X.assign(motor_UPDRS=y + 20, total_UPDRS=y + 30)
    table.to_csv(tmp_path / "parkinsons_updrs.data", index=False)
    lines = "".join(blocks(path, "sh")).splitlines()
    script = "\n".join(line for line in lines if not line.startswith(("pip ", "make ")))
    folder = str(Path(sys.executable).parent)
    env = os.environ | {
        "PATH": folder + os.pathsep + os.environ["PATH"],
        "XDG_CACHE_HOME": str(tmp_path),
    }
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "mean,std" in done.stdout


@pytest.mark.parametrize("path", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda p: p.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        found = path.parent / target if target else path
        assert found.exists(), target
        titles = re.findall(r"^#+ (.*)", found.read_text("utf-8"), re.M) if anchor else []
        slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
        assert not anchor or anchor in slugs, (target, anchor)


def test_the_api_page_lists_every_public_name():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    modules = [mthol, *(getattr(mthol, name) for name in mthol.__all__)]
    names = {name for module in modules for name in getattr(module, "__all__", ())}
    assert [name for name in names if not re.search(rf"`(mthol\.)?{name}[`(]", page)] == []
