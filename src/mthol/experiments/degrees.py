"""Where the true degree predicts better than degree 1, on simulated linear tasks."""

import warnings
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from mthol.distributions import HighOrderMatrixT
from mthol.estimators import MultiTaskRegressor
from mthol.experiments.store import Store, chosen_names
from mthol.inference.numerics import numerics
from mthol.plots.canvas import BLUE, GREEN, ORANGE, new_figure
from mthol.tables.files.writing import csv_text, markdown_table, write_text

INPUTS = 8
#: Its standard deviation, where a task's signal has a variance of 1 on average.
NOISE = 0.5
_OPTIONS: dict[str, dict[str, object]] = {
    "MAP": {},
    "NUTS": {"inference": "nuts", "num_chains": 1, "num_warmup": 150, "num_samples": 300},
}
_KEYS = ["inference", "true_degree", "tasks", "rows"]


@partial(jax.jit, static_argnames="tasks")
def _coefficients(seed: int, degree: float, tasks: int) -> jax.Array:
    W = HighOrderMatrixT(INPUTS, tasks, degree).sample(jax.random.key(seed))
    return W.T / ((W**2).sum() / tasks) ** 0.5


def trial(inference: str, degree: int, tasks: int, rows: int, seed: int) -> list[float]:
    """The test error without the noise at degree 1, and at the true one (2 if that is 1)."""
    with numerics(INPUTS):
        coef = np.asarray(_coefficients(seed, float(degree), tasks))
    rng = np.random.default_rng(seed)
    task = np.arange(tasks).repeat(rows)
    X = rng.normal(size=(len(task), INPUTS))
    y = rng.normal((X * coef[task]).sum(1), NOISE)
    errors = []
    for fitted_degree in (1, max(degree, 2)):
        model = MultiTaskRegressor(0, degree=fitted_degree, progress=False)
        model.set_params(**_OPTIONS[inference])
        with warnings.catch_warnings():
            # One short chain is enough for a mean, but never for the diagnostics.
            if inference == "NUTS":
                warnings.simplefilter("ignore", ConvergenceWarning)
            model.fit(np.column_stack([task, X]), y)
        # For standard normal inputs, this is the expected squared error of a prediction.
        errors.append(float(np.mean(((model.coef_ - coef) ** 2).sum(1) + model.intercept_**2)))
    return errors


def _gains(trials: pd.DataFrame) -> pd.DataFrame:
    """The mean percentage by which the higher degree errs less, and its 95% half-width."""
    gain = 100 * (1 - trials.error_above_1 / trials.error_at_1)
    groups = gain.groupby([trials[key] for key in _KEYS])
    half_width = groups.sem() * stats.t.ppf(0.975, np.maximum(groups.size() - 1, 1))
    return pd.DataFrame({"gain": groups.mean(), "half": half_width})


def draw(gains: pd.DataFrame) -> Figure:
    methods, degrees, tasks, rows = gains.index.levels
    figure = new_figure(9, 0.9 + 2.3 * len(methods))
    panels = figure.subplots(len(methods), len(degrees), sharex=True, sharey="row", squeeze=False)
    for (i, method), (j, degree) in product(enumerate(methods), enumerate(degrees)):
        ax = panels[i, j]
        styles = zip(tasks, (ORANGE, BLUE, GREEN), "osD", strict=False)
        for k, (m, color, marker) in enumerate(styles):
            line = gains.loc[method, degree, m]
            x = np.arange(len(rows)) + 0.12 * (k - 1)
            ax.errorbar(x, line.gain, line.half, color=color, marker=marker, label=f"{m} tasks")
        ax.axhline(0, color="black", lw=0.7)
        ax.set_title(f"{method}: true degree {degree}, fitted {max(degree, 2)}", fontsize="medium")
        ax.set_xticks(range(len(rows)), rows)
    figure.supxlabel("rows a task", fontsize="medium")
    figure.supylabel("% less error than at degree 1", fontsize="medium")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def reproduce(folder: Path, quick: bool, splits: int | None, only: Sequence[str]) -> str:
    """Run or resume the simulation, write the files, and return a table."""
    sizes = (4,) if quick else (4, 12, 36)
    store = Store(folder / "trials")
    if quick and not only:
        only = ["MAP"]
    methods = chosen_names(_OPTIONS, only)
    seeds = range(splits or (2 if quick else 10))
    runs = [
        (method, degree, tasks, rows, seed)
        for method, tasks, rows, degree, seed in product(methods, sizes, sizes, (1, 2, 3), seeds)
    ]
    trials = pd.DataFrame(
        [
            (*run, *store.get(str(run), (), partial(trial, *run)))
            for run in tqdm(runs, "Simulating")
        ],
        columns=[*_KEYS, "seed", "error_at_1", "error_above_1"],
    )
    write_text(folder / "trials.csv", csv_text(trials))
    gains = _gains(trials)
    draw(gains).savefig(folder / "degrees.png")
    cells = (gains.gain.map("{:.1f}".format) + gains.half.map(" ± {:.1f}".format)).unstack()
    cells.index = ["{}, true degree {}, {} tasks".format(*key) for key in cells.index]
    text = "Percent less error than at degree 1, with 95% intervals.\n\n" + markdown_table(
        cells.rename(columns="{} rows a task".format)
    )
    write_text(folder / "table.md", text)
    return text
