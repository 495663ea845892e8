import re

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
