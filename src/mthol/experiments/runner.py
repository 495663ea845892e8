"""Fit several models to the same random splits, and keep each result as it is found."""

import os
import time
import typing
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from mthol.datasets import Dataset
from mthol.estimators import settings
from mthol.experiments.protocol import Protocol, TrainTest
from mthol.experiments.results import Results
from mthol.experiments.scores import LABELS, score
from mthol.experiments.store import Store
from mthol.inference.checkpoint import fingerprint
from mthol.tables.columns import Table, as_sparse, labels
from mthol.tables.per_row import as_table
from mthol.tables.schema import locate, split_table

_CONTAINERS = (np.ndarray, list, tuple, dict)


class View(Hashable, typing.Protocol):
    def __call__(self, split: TrainTest) -> TrainTest: ...


class Entry(NamedTuple):
    """A model, and a function that changes each split for it. Equal views share that work."""

    model: BaseEstimator
    view: View | None = None


def _describe(model: BaseEstimator) -> str:
    """The settings that differ from the defaults, with nothing abbreviated."""
    if not isinstance(model, BaseEstimator):
        return f"{type(model).__name__}({model.get_params()})"
    values = model.get_params().values()
    long = [x.tolist() if hasattr(x, "tolist") else x for x in values if isinstance(x, _CONTAINERS)]
    return model.__repr__(N_CHAR_MAX=10**6) + "".join(map(repr, long))


def _trial(
    entry: Entry, viewed: Callable[[View | None], TrainTest], metric: str
) -> dict[str, object]:
    """Fit and score one model on one split, and keep its warnings with the result."""
    train, test = viewed(entry.view)
    model = clone(entry.model)
    caught = []
    show = warnings.showwarning
    begin = time.perf_counter()

    def keep(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: object = None,
        line: object = None,
    ) -> None:
        # A damaged entry in JAX's cache is no fault of the fit, and the caller may repair it.
        if "persistent compilation cache" in str(message):
            show(message, category, filename, lineno)
        else:
            caught.append(str(message))

    with warnings.catch_warnings():
        warnings.showwarning = keep
        warnings.simplefilter("always", ConvergenceWarning)
        scores = score(metric, model.fit(train.X, train.y), test)
    return {
        "score": scores.overall,
        "tasks": scores.tasks,
        "seconds": time.perf_counter() - begin,
        "warning": " ".join(dict.fromkeys(caught)),
    }


def _apply(split: TrainTest, view: View | None) -> TrainTest:
    return split if view is None else view(split)


def run(
    entries: Mapping[str, Entry],
    protocol: Protocol,
    seeds: Sequence[int],
    store: Store,
    title: str | None,
) -> Results:
    """Score each entry on each split. With a ``title``, show the progress."""
    records = []
    with tqdm(total=len(seeds) * len(entries), desc=title, unit="fit", disable=not title) as bar:
        for seed in seeds:
            split = protocol.split(seed)
            _, test = split
            if not len(test.y):
                raise ValueError("That leaves no row to test on. Lower train_share.")
            data_fingerprint = fingerprint(*((part.X, part.y) for part in split))
            viewed = cache(partial(_apply, split))
            for name, entry in entries.items():
                bar.set_postfix_str(name)
                record = store.get(
                    f"split {seed} {name}",
                    (data_fingerprint, _describe(entry.model), entry.view, protocol.metric),
                    partial(_trial, entry, viewed, protocol.metric),
                )
                records.append({"model": name, "split": seed, **record})
                bar.update()
    results = Results.of(records, protocol.metric)
    troubled = results.scores.query("warning != ''")
    if len(troubled):
        first = troubled.iloc[0]
        warnings.warn(
            f"{len(troubled)} of {len(records)} fits gave a warning. The first was {first.model} "
            f"on split {first.split}: {first.warning}",
            stacklevel=3,
        )
    return results


def evaluate(
    models: Mapping[str, BaseEstimator],
    X: Table,
    y: Table,
    task_column: str | int | None,
    *,
    train_share: float = 0.2,
    splits: int = 10,
    metric: str | None = None,
    folder: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Results:
    """Compare models as the papers do: on seeded splits, with paired t-tests and an ANOVA.

    Parameters
    ----------
    models : dict of name to scikit-learn style estimator
        Each is cloned, and is given the whole of X, task column included.
    X, y
        A long table and its targets.
    task_column : column name or position, or None for one task
    train_share : float, default 0.2
        Each task trains on this share of its rows (at least 2), and is tested on the rest.
    splits : int, default 10
    metric : {"nmse", "nmse_per_task", "error", "auc"}, optional
        The default is "error" for classifiers, and otherwise "nmse": the squared error over the
        variance of the test targets. "auc" is a mean over the tasks, and splits within each class.
    folder : path, optional
        Keep each result there. A later call fits only where the rows or a model's settings are new.
    progress : bool, default True

    Returns
    -------
    Results
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError("Give the models as a dict of names, such as {'first': a, 'second': b}.")
    if metric is None:
        metric = "error" if any(map(is_classifier, models.values())) else "nmse"
    frame, names, sparse = split_table(X, task_column)
    targets, _ = as_table(y, "y", len(frame))
    if targets.shape[1] > 1:
        raise ValueError("evaluate takes a long table, with one column in y. Use DataFrame.melt.")
    column: Any = None if task_column is None else locate("task_column", task_column, names)
    if column is not None:
        labels(frame[column], f"The task column {column!r}")
    data = Dataset(frame if sparse is None else as_sparse(X), targets.iloc[:, 0], column, "")
    protocol = Protocol(
        lambda _: data,
        settings.fraction("train_share", train_share),
        settings.choice("metric", metric, list(LABELS)),
        stratify=metric == "auc",
    )
    entries = {str(name): Entry(model) for name, model in models.items()}
    seeds = range(settings.count("splits", splits))
    return run(entries, protocol, seeds, Store(folder), "Comparing" if progress else None)
