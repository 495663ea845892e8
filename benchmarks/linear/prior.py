"""What the high-order prior and its degree earn, where a task has many effects."""

import numpy as np
import pandas as pd

import mthol
from benchmarks.cases import profiles, published
from benchmarks.harness.measures import coverage, geometric_mean
from benchmarks.harness.table import Column, coverage_column, table
from benchmarks.internals import degree_interval, without

FIXED_DEGREES = 0.25, 1, 2, 3
# The label of each of the paper's data sets, and its kernel.
PAPER = {
    "school": ("School, nMSE", None),
    "sarcos": ("SARCOS, nMSE per torque", None),
    "letters": ("letters, error rate", None),
    "sentiment": ("sentiment, error rate", "linear"),
}


def profile_figures(name, model, seeds):
    """Means over the splits. The "ratio" is of the squared error to the peer's."""
    figures = []
    for seed in seeds:
        X, y, train = profiles.split(name, seed)
        model.fit(X[train], y[train])
        error = np.mean((model.predict(X[~train]) - y[~train]) ** 2)
        figures.append({"ratio": error / profiles.CASES[name].peer, "degree": model.degree_})
        if model.degree == "auto":
            figures[-1]["coverage"] = coverage(model, X[~train], y[~train])
    return pd.DataFrame(figures).mean()


@table(
    "case",
    Column("tasks"),
    Column("effects"),
    Column("error over the peer's", ".3f", bold_above=1.05),
    coverage_column(),
    Column("degree", ".1f"),
)
def many_effects(settings):
    """The defaults on tables of many effects, beside the best factor or covariance model."""
    for label, cases in {"first": profiles.FIRST_SET, "second": profiles.SECOND_SET}.items():
        ratios = []
        for name in settings.pick(list(cases), quick=list(cases)[1:2]):
            figures = profile_figures(name, profiles.estimator(), settings.seeds(profiles.SPLITS))
            ratios.append(figures["ratio"])
            yield name, *profiles.cells(name).shape, *figures[["ratio", "coverage", "degree"]]
        yield f"**{label} set**, geometric mean", None, None, geometric_mean(ratios), None, None


def variants(make):
    """Independent effects, each fixed degree, and the learned one."""
    fixed = [make(degree=degree) for degree in FIXED_DEGREES]
    return [without(make(degree=1), "high_order_prior"), *fixed, make()]


def paper_figures(name, seeds):
    """Each variant's mean figure, and then the mean learned degree."""
    by_split = []
    for seed in seeds:
        train, test = published.split(name, seed)
        kind = (
            mthol.MultiTaskClassifier if published.has_classes(name) else mthol.MultiTaskRegressor
        )
        options = {"task_column": train.task_column, "kernel": PAPER[name][1], "progress": False}
        models = variants(lambda kind=kind, options=options, **more: kind(**options, **more))
        figures = [published.figure(name, x.fit(train.X, train.y), test) for x in models]
        by_split.append([*figures, models[-1].degree_])
    return np.mean(by_split, axis=0)


@table(
    "data",
    Column("independent", ".4g"),
    *(Column(f"degree {degree}", ".4g") for degree in FIXED_DEGREES),
    Column("learned", ".4g"),
    Column("its degree", ".1f"),
)
def degrees(settings):
    """The error with independent effects, at each fixed degree, and at the learned one."""
    seeds = settings.seeds(2)
    for name in settings.cases([*profiles.FIRST_SET, *PAPER]):
        if name in PAPER:
            yield PAPER[name][0], *paper_figures(name, seeds)
            continue
        figures = [profile_figures(name, x, seeds) for x in variants(profiles.estimator)]
        yield name, *(round(x["ratio"], 2) for x in figures), figures[-1]["degree"]


def from_the_prior(degree, rows, seed, tasks=100, effects=12):
    """A table whose tasks' effects are a draw of the prior, scaled to a typical size of 1."""
    rng = np.random.default_rng(seed)
    wishart_root = rng.normal(size=(effects, effects + 2))
    Z = np.linalg.solve(
        np.linalg.cholesky(wishart_root @ wishart_root.T).T, rng.normal(size=(effects, tasks))
    )
    left, sizes, right = np.linalg.svd(Z, full_matrices=False)
    sizes = (sizes / geometric_mean(sizes)) ** (1 / degree) * tasks**0.5
    task = np.arange(tasks).repeat(rows)
    X = np.column_stack([rng.normal(size=(len(task), effects - 1)), np.ones(len(task))])
    f = (X * (left * sizes @ right).T[task]).sum(1)
    return np.column_stack([task, X[:, :-1]]), rng.normal(f, 0.5)


@table(
    Column("rows a task"),
    Column("true degree", "g"),
    Column("learned, geometric mean", ".2f"),
    coverage_column(),
)
def learned_degree(settings):
    """The degree that MAP learns, and its interval, where the effects come from the prior."""
    for rows in settings.cases([16, 6]):
        for degree in settings.pick([0.5, 1, 2, 3], quick=[1]):
            tables = (from_the_prior(degree, rows, seed) for seed in settings.seeds(20))
            fits = [mthol.MultiTaskRegressor(0).fit(X, y) for X, y in tables]
            lower, upper = np.transpose([degree_interval(fit) for fit in fits])
            learned = geometric_mean([fit.degree_ for fit in fits])
            yield rows, degree, learned, np.mean((lower <= degree) & (degree <= upper))


def false_positive(seed, slopes, subjects=24, items=12):
    """Whether the 95% interval of a condition without an effect leaves out 0."""
    rng = np.random.default_rng(seed)
    subject, item, condition = np.indices((subjects, items, 2)).reshape(3, -1)
    effects = rng.normal(0, [1, 0.3], (subjects, 2))[subject] + rng.normal(0, 0.5, (items, 2))[item]
    X = pd.DataFrame({"subject": subject, "item": item, "condition": condition})
    y = rng.normal(effects[:, 0] + effects[:, 1] * (condition - 0.5))
    model = mthol.MultiTaskRegressor("subject", group_columns="item", group_slopes=slopes).fit(X, y)
    _, lower, upper = model.population_effects(0.95).loc["condition"]
    return not lower < 0 < upper


@table("items have", Column("false positives at the 5% level", ".1%", bold_above=0.08))
def item_slopes(settings):
    """Subjects and items that both respond in their own way to a condition without an effect."""
    for label, slopes in {"intercepts": None, "slopes too": {"item": "condition"}}.items():
        yield label, np.mean([false_positive(seed, slopes) for seed in settings.seeds(300)])
