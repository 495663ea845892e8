import re
import subprocess
import sys

import matplotlib.pyplot as plt

from mthol.cli import main


def test_the_demo_beats_both_baselines_and_draws(tmp_path, capsys):
    picture = tmp_path / "tasks.png"
    assert main(["demo", "--splits", "1", "--out", str(picture)]) == 0
    out, err = capsys.readouterr()
    separate, pooled, ours = map(float, re.findall(r"([\d.]+)%", out))
    assert ours < min(separate, pooled)
    assert "100%" in err
    assert plt.imread(picture).std() > 0.1


def test_a_mistake_gets_one_line(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path / "missing" / "tasks.png")]) == 1
    assert re.fullmatch("mthol: There is no folder .*\n", capsys.readouterr().err)


def test_importing_loads_no_jax_and_then_changes_no_setting():
    code = """
import sys, mthol.cli
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
from mthol import *
assert {name: jax.config.values[name] for name in before} == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)
