"""The linear MAP fit beside tuned baselines, beside the best predictor, and as a map of tasks."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from sklearn.metrics import roc_auc_score

import mthol
from benchmarks.cases import published
from benchmarks.harness.table import Column, extremes, table

# The label, the training share and the figure.
DATA_SETS = {
    "school": ("School", "20%", "nMSE"),
    "parkinsons": ("Parkinsons", "20%", "nMSE"),
    "sarcos": ("SARCOS, 2,000 rows", "10%", "nMSE per torque"),
    "landmine": ("landmine", "20%", "AUC per field (higher is better)"),
    "letters": ("letters", "10%", "error rate"),
}
MODELS = "separate", "pooled", "pooled + intercepts", "mthol"


def contenders(task_column, has_classes):
    kind = "Classifier" if has_classes else "Regressor"
    ours = getattr(mthol, f"MultiTask{kind}")
    separate = getattr(mthol.baselines, f"Separate{kind}")
    pooled = getattr(mthol.baselines, f"Pooled{kind}")
    return {
        "a penalty for each task": separate(task_column, shared_penalty=False),
        "one penalty": separate(task_column),
        "pooled": pooled(task_column),
        "pooled + intercepts": pooled(task_column, task_intercepts=True),
        "mthol": ours(task_column),
    }


def split_figures(name, seed):
    train, test = published.split(name, seed)
    models = contenders(train.task_column, published.has_classes(name))
    return {
        label: published.figure(name, model.fit(train.X, train.y), test)
        for label, model in models.items()
    }


@table("data", "share", "figure", *(Column(model, ".4f") for model in MODELS))
def accuracy(settings):
    """The linear estimators beside tuned baselines, as means over random splits."""
    for name in settings.cases(DATA_SETS):
        means = pd.DataFrame([split_figures(name, seed) for seed in settings.seeds(10)]).mean()
        better = max if name == "landmine" else min
        means["separate"] = better(means["a penalty for each task"], means["one penalty"])
        yield *DATA_SETS[name], *means[list(MODELS)]


def error_over_blup(inputs, spread, seeds, tasks=100, rows=10):
    """The ratio of squared errors, with unit noise and slopes of this standard deviation."""
    our_error = 0.0
    least_error = 0.0
    task = np.arange(tasks).repeat(rows)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        mu = rng.normal(size=inputs)
        coef = mu + spread * rng.normal(size=(tasks, inputs))
        X = rng.normal(size=(tasks, rows, inputs))
        y = X @ coef[..., None] + rng.normal(size=(tasks, rows, 1))
        gram = X.mT @ X + np.eye(inputs) / spread**2
        blup = mu + np.linalg.solve(gram, X.mT @ (y - X @ mu[:, None]))[..., 0]
        model = mthol.MultiTaskRegressor(0)
        model.fit(np.column_stack([task, X.reshape(-1, inputs)]), y.ravel())
        our_error += np.sum((model.coef_ - coef) ** 2)
        least_error += np.sum((blup - coef) ** 2)
    return our_error / least_error


@table(Column("squared error above the best predictor's", ".0%"))
def recovery(settings):
    """The coefficients' error beside the best linear unbiased predictor, which knows the prior."""
    shapes = list(product((1, 2, 5), (0.25, 0.5, 1.0)))
    excesses = [
        error_over_blup(inputs, spread, settings.seeds(10)) - 1
        for inputs, spread in settings.pick(shapes, quick=shapes[:1])
    ]
    yield [extremes(excesses)]


def terrain_scores(correlation):
    """The AUC for telling same-terrain pairs from others, and the fields that clustering places."""
    is_bare = correlation.index > 15
    pairs = np.triu_indices(len(correlation), 1)
    values = correlation.to_numpy()[pairs]
    tree = hierarchy.linkage(1 - values, "average")
    in_second = hierarchy.fcluster(tree, 2, "maxclust") == 2
    auc = roc_auc_score((is_bare[:, None] == is_bare)[pairs], values)
    return auc, max((in_second == is_bare).sum(), (in_second != is_bare).sum())


@table(
    "rows used",
    "`deviations`",
    Column("AUC", ".3f"),
    Column("fields placed"),
    Column("AUC at order 2", ".3f"),
    Column("fields placed at order 2"),
)
def terrain(settings):
    """How well landmine's task correlations find its two terrains, fields 1-15 and 16-29."""
    data_sets = {
        "20%, one split": published.split("landmine", 0)[0],
        "all": mthol.datasets.load_landmine(),
    }
    for label in settings.cases(data_sets):
        data = data_sets[label]
        model = mthol.MultiTaskClassifier("field").fit(data.X, data.y)
        for deviations in (False, True):
            first_order = terrain_scores(model.task_correlation(1, deviations=deviations))
            second_order = terrain_scores(model.task_correlation(2, deviations=deviations))
            yield label, f"`{deviations}`", *first_order, *second_order
