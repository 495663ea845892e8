"""Whether the GP's `noise_` is the true noise, with and without the rules that guard it."""

import numpy as np
import pandas as pd

from benchmarks.gp.rules import gp_without
from benchmarks.harness.table import Column, table

NOISE = 0.3
_INPUTS, _NEW_ROWS, _WAVES = 3, 1000, 200


def smooth_functions(rng, x, count):
    """``(rows, count)`` draws from a GP with an RBF kernel of length √3, by Fourier features."""
    frequencies = rng.normal(size=(count, _INPUTS, _WAVES)) / _INPUTS**0.5
    waves = np.cos(x @ frequencies + rng.uniform(0, 2 * np.pi, (count, 1, _WAVES)))
    weights = rng.normal(0, (2 / _WAVES) ** 0.5, (count, _WAVES))
    return np.einsum("fnw,fw->nf", waves, weights)


def three_functions(rng, x, task):
    loadings = rng.normal(0, 3**-0.5, (task.max() + 1, 3))
    return (smooth_functions(rng, x, 3) * loadings[task]).sum(1)


def own_curves(rng, x, task):
    own = smooth_functions(rng, x, task.max() + 1)[np.arange(len(task)), task]
    return smooth_functions(rng, x, 1)[:, 0] + 0.6 * own


def lines(rng, x, task):
    slopes = rng.normal(1, 0.5, (task.max() + 1, _INPUTS)) / _INPUTS**0.5
    return (x * slopes[task]).sum(1) + rng.normal(size=task.max() + 1)[task]


DESIGNS = {
    "8 tasks of 20 rows mix three functions": (three_functions, 8, 20),
    "5 tasks of 20 rows have curves of their own": (own_curves, 5, 20),
    "30 tasks of 5 rows have lines": (lines, 30, 5),
}
CHANGES = {
    "none": (),
    "the loadings cost no degrees of freedom": ("loadings_freedom",),
    "curves need no neighbours": ("resolved_curves",),
}


def judge(function, num_tasks, rows_a_task, seed, rules_off=()):
    """The fitted noise over the true one; and on new rows, the coverage and the log density."""
    rng, num_rows = np.random.default_rng(seed), num_tasks * rows_a_task
    task = np.arange(num_rows + _NEW_ROWS) % num_tasks
    x = rng.normal(size=(len(task), _INPUTS))
    y = rng.normal(function(rng, x, task), NOISE)
    X = pd.DataFrame(x).add_prefix("x").assign(task=task)
    model = gp_without(rules_off).fit(X[:num_rows], y[:num_rows])
    X, y = X[num_rows:], y[num_rows:]
    lower, upper = model.predict_interval(X)
    ratio = np.sqrt(np.mean(model.noise_**2)) / NOISE
    return ratio, np.mean((lower < y) & (y < upper)), model.log_predictive_density(X, y).mean()


@table(
    "design",
    "change",
    Column("mean noise over the truth", ".2f", bold_below=0.85),
    Column("least", ".2f"),
    Column("most", ".2f"),
    Column("coverage", ".1%", bold_below=0.85),
    Column("log density", ".3f"),
)
def gp_noise(settings):
    """Three designs with a known noise, in 8 sets each."""
    for design in settings.cases(DESIGNS):
        for change, rules_off in CHANGES.items():
            sets = [judge(*DESIGNS[design], 100 + seed, rules_off) for seed in settings.seeds(8)]
            ratios, coverages, densities = np.transpose(sets)
            summary = ratios.mean(), ratios.min(), ratios.max()
            yield design, change, *summary, coverages.mean(), densities.mean()
