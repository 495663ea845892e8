import os
import subprocess
import sys
from importlib.metadata import version

import pytest

# A command whose whole work is to compile four functions.
COMMAND = """
import pathlib, sys, jax, pooch
from mthol.cli import main, showing
from mthol.cli.console import reuse_compiled_code

def demo(_):
    reuse_compiled_code()
    print([float(jax.jit(getattr(jax.lax, f))(0.0)) for f in ("sin", "cos", "exp", "tanh")])

pooch.os_cache, showing.demo = lambda _: pathlib.Path(sys.argv[1]), demo
sys.exit(main(["demo"]))
"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / f"compiled-{version('jaxlib')}"


def run(folder, before="", **settings):
    env = {k: v for k, v in os.environ.items() if "COMPILATION_CACHE" not in k} | settings
    command = [sys.executable, "-c", before + COMMAND, folder.parent]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[0.0, 1.0, 1.0, 0.0]"
    return done.stderr


def test_damaged_entries_are_written_afresh_in_silence(folder):
    run(folder)
    cut, empty, flipped, replaced = folder.iterdir()
    cut.write_bytes(cut.read_bytes()[:100])
    empty.write_bytes(b"")
    flipped.write_bytes(bytes(255 - byte for byte in flipped.read_bytes()))
    replaced.unlink()
    replaced.mkdir()
    assert "warning" not in run(folder)
    log = run(folder, JAX_LOG_COMPILES="1")
    assert all(f"cache hit for 'jit_{f}'" in log for f in ("sin", "cos", "exp", "tanh"))


# As on a full disk, a write stops part of the way and raises an OSError.
NO_ROOM = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"


@pytest.mark.parametrize("fault", ["full disk", "damage"])
def test_sound_entries_of_the_same_name_are_kept_in_a_users_folder(fault, folder):
    settings = {"JAX_COMPILATION_CACHE_DIR": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
    run(folder, **settings)
    (entry,) = folder.glob("jit_sin-*")
    entry.rename(folder / "jit_sin-0123abcd-cache")
    (folder / "jit_sin-notes.txt").write_text("mine")
    sound = {path: path.read_bytes() for path in folder.iterdir()}
    if fault == "damage":
        entry.write_bytes(b"damaged")
    assert "warning" not in run(folder, NO_ROOM * (fault == "full disk"), **settings)
    assert entry.exists() == (fault == "damage")
    assert {path: path.read_bytes() for path in folder.iterdir() if path != entry} == sound


def test_a_file_in_place_of_the_folder_is_replaced(folder):
    folder.write_text("")
    run(folder)
    assert len(list(folder.iterdir())) == 4


@pytest.mark.parametrize("cap", [None, 500_000])
def test_the_cap_drops_other_versions_first_and_then_the_longest_unused(cap, folder):
    older = folder.with_name("compiled-0.9.0")
    entries = [folder / "stale-cache", folder / "fresh-cache", older / "fresher-cache"]
    data = folder.with_name("school.mat")
    for day, path in enumerate([data, *entries]):
        path.parent.mkdir(exist_ok=True)
        with path.open("wb") as file:
            file.truncate(int(0.6 * (cap or 500e6)))
        os.utime(path, (86400 * day, 86400 * day))
    asked = {"JAX_COMPILATION_CACHE_MAX_SIZE": str(cap)} if cap else {}
    assert "warning" not in run(folder, **asked)
    assert [path.exists() for path in (data, *entries, older)] == [True, False, True, False, False]
    assert len(list(folder.glob("jit_*-cache"))) == 4
