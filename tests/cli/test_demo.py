import re

import matplotlib.pyplot as plt


def test_the_demo_beats_both_baselines_and_draws(mthol_command):
    status, out, err = mthol_command("demo --splits 1 --out tasks.png")
    separate, pooled, ours = map(float, re.findall(r"([\d.]+)%", out))
    assert status == 0
    assert ours < min(separate, pooled)
    assert "100%" in err
    assert plt.imread("tasks.png").std() > 0.1
