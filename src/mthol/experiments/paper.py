"""The four experiments of Zhang and Yeung."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from mthol import baselines, estimators
from mthol.datasets import Dataset
from mthol.experiments.protocol import PROTOCOLS, TrainTest
from mthol.experiments.results import Results
from mthol.experiments.runner import Entry, run
from mthol.experiments.scores import LABELS
from mthol.experiments.store import Store, chosen_names
from mthol.linear.kernel_map import KernelMap
from mthol.plots.canvas import new_figure
from mthol.tables.files.writing import markdown_table, write_text
from mthol.tables.targets import Numbers
from mthol.tables.training import learn


class Experiment(NamedTuple):
    task_column: str | int
    #: The percentages of the rows to train on.
    percents: tuple[int, ...]
    kernel: str | None


EXPERIMENTS = {
    "sarcos": Experiment("joint", (10, 20), "rbf"),
    "sentiment": Experiment(0, (10, 20, 30), "linear"),
    "school": Experiment("school", (10, 20), None),
    "letters": Experiment("pair", (10, 20, 30), "rbf"),
}
_COMPONENTS = 200
_QUICK_COMPONENTS = 20


class Components(NamedTuple):
    """A split in the components of its kernel map, as ``kernel=`` would make them, but once."""

    kernel: str
    number: int

    def __call__(self, split: TrainTest) -> TrainTest:
        train, test = split
        column = train.task_column
        schema, rows = learn(train.X, train.y, column, Numbers())
        kernel_map = KernelMap.start(self.kernel, rows, True).on(rows.X, self.number)

        def mapped(part: Dataset) -> Dataset:
            _, inputs = schema.align(part.X, "The map")
            X = pd.DataFrame(kernel_map.apply(inputs), columns=kernel_map.names)
            return replace(part, X=pd.concat([pd.Series(part.task, name=column), X], axis=1))

        return mapped(train), mapped(test)


def entries(name: str, quick: bool = False) -> dict[str, Entry]:
    """Every method of one experiment."""
    experiment = EXPERIMENTS[name]
    column, kernel = experiment.task_column, experiment.kernel
    binary = PROTOCOLS[name].binary
    num_components = _QUICK_COMPONENTS if quick else _COMPONENTS
    view = None if kernel is None else Components(kernel, num_components)

    def linear(model: str | type[BaseEstimator], **options: object) -> Entry:
        role = "Classifier" if binary else "Regressor"
        kind = getattr(baselines, model + role) if isinstance(model, str) else model
        return Entry(kind(column, standardize=view is None, **options), view)

    single = baselines.SeparateSVM if binary else baselines.SeparateRegressor
    gp: BaseEstimator = estimators.MultiTaskGPRegressor(column, progress=False)
    if binary:
        gp = estimators.MultiTaskGPClassifier(column, approximation="least_squares", progress=False)
        gp.set_params(kernel="rbf" if kernel == "rbf" else None)
    ours = estimators.MultiTaskClassifier if binary else estimators.MultiTaskRegressor
    return {
        "STL": Entry(single(column, kernel=kernel)),
        "pooled": linear("Pooled", task_intercepts=not binary),
        **{method: linear(method) for method in ("MTFL", "MTGP", "MTRL")},
        "MTHOL, printed": linear("MTHOL"),
        "MTHOL, corrected": linear("MTHOL", objective="corrected"),
        **{f"mthol linear, degree {t}": linear(ours, degree=t) for t in (1, 2, 3)},
        "mthol GP": Entry(gp),
    }


def _report(name: str, by_share: dict[str, Results], folder: Path) -> str:
    first = next(iter(by_share.values()))
    table = pd.DataFrame({share: results.cells() for share, results in by_share.items()})
    parts = [
        f"{name}: {LABELS[first.metric]}, as mean ± standard deviation over "
        f"{first.scores.split.nunique()} splits. Bold is the best, and what a paired t-test at 5% "
        "cannot tell from it; † marks a warning.\n",
        markdown_table(table),
    ]
    for share, results in by_share.items():
        if min(results.scores.model.nunique(), results.scores.split.nunique()) > 1:
            parts.append("ANOVA at {}: F = {:.1f}, p = {:.1g}\n".format(share, *results.anova()))
        if results.task_scores.shape[1] <= 10:
            by_task = results.task_scores.groupby("model", sort=False).mean()
            parts += [f"Each task at {share}:\n", markdown_table(by_task.map("{:.4f}".format))]
    write_text(folder / "table.md", "\n".join(parts))
    figure = new_figure(2 + 2.3 * len(by_share), 1.2 + 0.27 * len(table))
    panels = np.ravel(figure.subplots(1, len(by_share), sharey=True))
    for ax, (share, results) in zip(panels, by_share.items(), strict=True):
        results.plot(ax).set_title(f"{name}, {share} for training", fontsize="medium")
    figure.savefig(folder / "scores.png")
    return "\n".join(parts)


def reproduce(name: str, folder: Path, quick: bool, splits: int | None, only: Sequence[str]) -> str:
    """Run or resume one experiment, write its files, and return its tables."""
    methods = entries(name, quick)
    chosen = {method: methods[method] for method in chosen_names(methods, only)}
    seeds = range(splits or (2 if quick else 10))
    by_share = {}
    for percent in (2,) if quick else EXPERIMENTS[name].percents:
        protocol = PROTOCOLS[name]._replace(share=percent / 100)
        place = folder / str(percent)
        results = run(chosen, protocol, seeds, Store(place / "splits"), f"{name} {percent}%")
        results.save(place)
        by_share[f"{percent}%"] = results
    return _report(name, by_share, folder)
