"""The scripts, the notebooks and the code in the docs run, each in a clean process."""

import ast
import doctest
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
    if path.name == "autoregression.py":
        figures = dict(line.split(": ") for line in out.splitlines())
        assert figures["Starts that end at the wrong sign with an idle row"] == "0"
        assert figures["Starts that end at the wrong sign with a square W"] != "0"
        assert float(figures["Largest R-hat of NUTS with an idle row"]) < 1.05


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


BUILDS = r"\w*(Regressor|Classifier)|set_params|NUTS|MCMC|SVI"
FITS = r"fit|run|compare|evaluate|cross_val\w+"


def calls(node, pattern):
    """Those within a node, whose function's last name fits the pattern."""
    every = [call for call in ast.walk(node) if isinstance(call, ast.Call)]
    return [call for call in every if re.fullmatch(pattern, ast.unparse(call.func).split(".")[-1])]


def names_in(nodes):
    return {part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)}


def never_fitted(code):
    """The statements that build a model which reaches no fit, before its name is used again."""
    waiting, abandoned = {}, []
    for statement in ast.parse(code).body:
        fits = calls(statement, FITS)
        fitted = [model for call in fits for model in calls(call, BUILDS)]
        built = [model for model in calls(statement, BUILDS) if model not in fitted]
        # A sampler that is built around a kernel waits in its place.
        for name in names_in(fits + built):
            waiting.pop(name, None)
        assigned = names_in(getattr(statement, "targets", []))
        abandoned += [waiting.pop(name) for name in assigned & set(waiting)]
        if built:
            holder = min(assigned or names_in([built[0].func]))
            waiting[holder] = ast.unparse(statement)
    return abandoned + list(waiting.values())


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("a = ARegressor().fit(X, y)", 0),
        ("a = {'a': ARegressor()}; print(compare(a, X, y))", 0),
        ("kernel = NUTS(model); mcmc = MCMC(kernel); mcmc.run(key)", 0),
        ("kernel = NUTS(model); mcmc = MCMC(kernel)", 1),
        ("a = ARegressor().fit(X, y); a = ARegressor(kernel='rbf')", 1),
        ("a = ARegressor(); a = AClassifier(); a.fit(X, y)", 1),
        ("a = ARegressor().fit(X, y); a.set_params(degree=3)", 1),
        ("AClassifier()", 1),
    ],
)
def test_a_model_that_is_only_built_is_noticed(code, count):
    assert len(never_fitted(code)) == count


@pytest.mark.parametrize("path", PAGES, ids=lambda p: p.name)
def test_a_page_fits_each_model_that_it_builds(path):
    """So `test_page`, which runs the code, also runs every fit."""
    assert never_fitted("\n".join(blocks(path, "python"))) == []


def test_a_docstring_fits_each_model_that_it_builds():
    for path in ROOT.glob("src/**/*.py"):
        for docstring in re.findall(r'"""(.*?)"""', path.read_text("utf-8"), re.DOTALL):
            examples = doctest.DocTestParser().get_examples(docstring)
            assert never_fitted("".join(example.source for example in examples)) == [], path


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
