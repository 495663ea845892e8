"""``mthol predict`` and ``mthol summary``."""

import html
import warnings
from argparse import Namespace
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

import mthol
from mthol.arrays import Labels
from mthol.cli.console import reuse_compiled_code, say, show
from mthol.cli.wording import with_flags
from mthol.tables.columns import listing
from mthol.tables.files.atomic import require_place
from mthol.tables.files.frames import Source, read_new
from mthol.tables.files.writing import csv_text, write_text

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_RESULTS = ("row", "mean", "std", "class", "lower", "upper")


def source(args: Namespace, path: Path) -> Source:
    decimal = {"point": ".", "comma": ","}.get(args.decimal)
    return Source(path, decimal, args.encoding, args.sheet, getattr(args, "keep_totals", False))


def require_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Refuse to write where nothing can be written, or over another file of the same command."""
    taken = [path for path in inputs if path is not None]
    for path in filter(None, outputs):
        require_place(path)
        for other in taken:
            both = path.exists() and other.exists()
            if path.samefile(other) if both else path.resolve() == other.resolve():
                raise ValueError(f"Writing {path} would replace {other}. Choose another name.")
        taken.append(path)


def known_columns(X: pd.DataFrame) -> dict[Hashable, Labels | None]:
    return {name: None if cells.dtype == float else cells.unique() for name, cells in X.items()}


def _in_flags(text: str, model: "BaseEstimator", quoted: Callable[[str], str] = str) -> str:
    """A summary repeats the fit's warning about its likelihood, which names a remedy."""
    from mthol.estimators.base import fit_of

    misfit = fit_of(model).misfit
    return text.replace(quoted(misfit), quoted(with_flags(misfit))) if misfit else text


def show_summary(model: "BaseEstimator", rows: int = 30) -> None:
    show(_in_flags(model.summary(rows), model) + "\n")


def write_report(
    path: Path,
    model: "BaseEstimator",
    X: pd.DataFrame | None = None,
    y: pd.Series | pd.DataFrame | None = None,
    held_out: bool = False,
) -> None:
    from mthol.plots.report import page

    write_text(path, _in_flags(page(model, X, y, held_out), model, html.escape))
    say(f"Wrote the report in {path}.")


def _warn_of_new_tasks(labels: pd.Series, known: Labels) -> None:
    if len(new := pd.unique(labels[~labels.isin(list(known))])):
        alike = {str(label).casefold().lstrip("0").removesuffix(".0"): label for label in known}
        twin = alike.get(str(new[0]).casefold().lstrip("0").removesuffix(".0"))
        warnings.warn(
            f"These tasks are new, and are predicted from the population: {listing(new)}."
            + f" Labels count as typed, so {new[0]!r} is not {twin!r}." * (twin is not None),
            stacklevel=1,
        )


def _predictions(
    model: "BaseEstimator", X: pd.DataFrame, level: float | None
) -> dict[str, np.ndarray]:
    if len(classes := getattr(model, "classes_", ())) > 2:
        each = {"probability": model.predict_proba(X)}
        if level is not None:
            each["lower"], each["upper"] = model.predict_interval(X, level)
        return {"class": model.classes_[each["probability"].argmax(-1).ravel()]} | {
            f"{name}_{label}": values[..., k].ravel()
            for name, values in each.items()
            for k, label in enumerate(classes)
        }
    if hasattr(model, "classes_"):
        from scipy.special import expit

        say(f"mean is the probability of the class {str(model.classes_[1])!r}.")
        chance = expit(model.decision_function(X))
        found = {"mean": chance, "std": np.sqrt(chance * (1 - chance))}
        found["class"] = model.classes_[(chance > 0.5).astype(int)]
    else:
        found = dict(zip(("mean", "std"), model.predict(X, return_std=True), strict=True))
    if level is not None:
        found["lower"], found["upper"] = model.predict_interval(X, level)
    return {name: values.ravel() for name, values in found.items()}


def predict(args: Namespace) -> None:
    reuse_compiled_code()
    model = mthol.load(args.model)
    from mthol.estimators.base import fit_of

    schema = fit_of(model).schema
    if schema.sparse:
        raise ValueError(f"{args.model} was fitted to a sparse matrix. Predict with it in Python.")
    if args.level is not None and not hasattr(model, "predict_interval"):
        raise ValueError(f"{args.model} is a baseline, which gives no intervals. Drop --level.")
    known = {column.name: column.levels for column in schema.inputs}
    for grouping in schema.groups:
        known |= zip(grouping.columns, grouping.labels, strict=True)
    task = schema.task_column
    columns = {name: schema.tasks if name == task else known.get(name) for name in schema.columns}
    X, out, _ = read_new(source(args, args.file), columns, args.keep, size=schema.size)
    if task is not None:
        _warn_of_new_tasks(X[task], schema.tasks)
        out[task] = X[task]
    found = _predictions(model, X, args.level)
    out = out.rename(columns={name: f"{name}_in_file" for name in (*_RESULTS, *found)})
    if schema.outputs is not None:
        out = out.rename(columns={"task": "task_in_file"}).loc[
            out.index.repeat(len(schema.outputs))
        ]
        out = out.assign(row=out.index, task=np.tile(schema.outputs, len(X)))
    show(csv_text(out.assign(**found)))


def summary(args: Namespace) -> None:
    require_outputs([args.report], [args.model])
    reuse_compiled_code()
    model = mthol.load(args.model)
    if not hasattr(model, "summary"):
        raise ValueError(f"{args.model} is a baseline, which has no summary. Open it in Python.")
    if args.report:
        write_report(args.report, model)
    show_summary(model, args.rows)
