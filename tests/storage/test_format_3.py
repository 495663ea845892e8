"""The names that format 3 stores, which ``fields.json`` records."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import saved_models

import mthol
from mthol.estimators.base import fit_of
from mthol.storage.codec import PUBLIC, stored_fields
from mthol.storage.format_3 import FITS

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "format_3/fields.json").read_text())
SAMPLES = HERE / "format_1/python3.11"


def layout():
    return {
        "states": {kind: sorted(set(fit.paths())) for kind, fit in FITS.items()},
        "objects": {name: list(stored_fields(kind)) for name, kind in sorted(PUBLIC.items())},
    }


def test_no_field_has_changed_without_a_new_format():
    assert layout() == RECORDED


def saved(name, folder):
    """A sample's index, once it is saved in format 3."""
    mthol.load(SAMPLES / f"{name}.mthol", kernels={"Bump": saved_models.Bump}).save(folder / name)
    with zipfile.ZipFile(folder / name) as archive:
        return json.loads(archive.read("model.json"))


def stored_keys(fields, known, prefix=""):
    """It does not enter mappings such as ``draws``, whose keys depend on the model."""
    for name, value in fields.items():
        yield (key := prefix + ("*" if f"{prefix}*" in known else name))
        if any(other.startswith(f"{key}.") for other in known):
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, dict) and item["type"] == "record":
                    yield from stored_keys(item["fields"], known, f"{key}.")


@pytest.mark.parametrize("name", saved_models.OF_FORMAT_1)
def test_a_file_has_the_recorded_keys_and_names_nothing_private(name, tmp_path):
    index = saved(name, tmp_path)
    assert set(index) == {
        "mthol_format",
        "mthol_version",
        "estimator",
        "arguments",
        "kind",
        "state",
    }
    assert index["mthol_format"] == 3
    known = RECORDED["states"][index["kind"]]
    assert {key for key in known if "." not in key} == set(index["state"])
    assert set(stored_keys(index["state"], known)) <= set(known)

    text = json.dumps(index)
    assert "mthol." not in text
    assert not re.findall(r'"(_\w*)"', text)
    for kind in re.findall(r'"type": "([^"]*)"', text):
        assert kind in RECORDED["objects"] or re.fullmatch("[a-z_]+", kind)
    public = {"Bump", "LogNormal", "HalfNormal"}
    assert set(re.findall(r'"type": "\w+", "name": "([^"]*)"', text)) <= public
    module, _, estimator = index["estimator"].rpartition(".")
    assert estimator in (getattr(mthol, module) if module else mthol).__all__


def test_each_object_is_stored_under_the_name_that_users_import():
    for name, kind in PUBLIC.items():
        module = name.partition(".")[0]
        assert module == "terms" or getattr(getattr(mthol, module), kind.__name__) is kind


RESAVE = """
import sys, mthol
assert mthol.__file__.startswith(sys.argv[1])
for old, new in zip(sys.argv[2::2], sys.argv[3::2]):
    mthol.load(old).save(new)
"""


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_renaming_fields_of_private_records_changes_no_file(tmp_path):
    """A copy of the package has other names for them, everywhere but in the file's keys."""
    package = shutil.copytree(Path(mthol.__file__).parent, tmp_path / "mthol")
    fields = r"\b(point_effects|is_factored|may_propagate|_anchors|_preconditioner)\b(?!\": )"
    renamed = set()
    for source in package.rglob("*.py"):
        text = source.read_text("utf-8")
        renamed.update(re.findall(fields, text))
        source.write_text(re.sub(fields, r"\1_renamed", text), "utf-8")
    assert len(renamed) == 5
    names = ["linear-panel-nuts", "gp-time"]
    paths = []
    for name in names:
        sample = HERE / f"format_2/python3.11/{name}.mthol"
        mthol.load(sample).save(tmp_path / name)
        paths += [sample, tmp_path / f"{name}-again"]
    subprocess.run([sys.executable, "-c", RESAVE, tmp_path, *paths], cwd=tmp_path, check=True)
    for name in names:
        assert members(tmp_path / f"{name}-again") == members(tmp_path / name)


def load_with(index, path):
    """Open the model at ``path`` with another index."""
    changed = path.with_name("changed")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            new.writestr(name, json.dumps(index) if name == "model.json" else old.read(name))
    return mthol.load(changed)


def record(index, path):
    fields = index["state"]
    for name in path:
        fields = fields[name]["fields"]
    return fields


def test_a_missing_optional_key_takes_its_default(tmp_path):
    index, path = saved("linear", tmp_path), tmp_path / "linear"
    assert fit_of(whole := load_with(index, path)).run.scores
    del index["state"]["parameters"], index["state"]["misfit"]
    del record(index, ["run"])["scores"], record(index, ["data"])["origin"]
    fit = fit_of(model := load_with(index, path))
    assert (fit.parameters, fit.misfit, fit.run.scores, fit.problem.origin) == ({}, None, None, 0)
    assert saved_models.outputs("linear", model) == saved_models.outputs("linear", whole)


@pytest.mark.parametrize("name", ["linear", "gp-classes", "pooled"])
@pytest.mark.parametrize("place", [[], ["schema"], ["likelihood"]], ids=str)
def test_an_unknown_key_is_refused(name, place, tmp_path):
    index = saved(name, tmp_path)
    record(index, place)["surplus"] = 1
    with pytest.raises(ValueError, match="is damaged.*surplus"):
        load_with(index, tmp_path / name)


def test_a_missing_key_without_a_default_is_refused(tmp_path):
    index = saved("linear", tmp_path)
    del index["state"]["units"]
    with pytest.raises(ValueError, match="is damaged.*units"):
        load_with(index, tmp_path / "linear")


if __name__ == "__main__":
    (HERE / "format_3/fields.json").write_text(json.dumps(layout(), indent=1) + "\n")
