"""``mthol predict`` and ``mthol summary``."""

import warnings
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

import mthol
from mthol.arrays import Labels
from mthol.cli.console import reuse_compiled_code, say, show
from mthol.cli.wording import with_flags
from mthol.tables.columns import listing
from mthol.tables.files.atomic import require_place
from mthol.tables.files.frames import New, Source, read_new
from mthol.tables.files.writing import csv_text, write_text

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from mthol.fitted.fit import Fit
    from mthol.likelihoods import Classes
    from mthol.report.evidence import Evidence
    from mthol.tables.schema import NewRows, Schema

# The names that the output may use. A column of the file that has one of them is renamed.
_RESULTS = ("row", "mean", "std", "class", "lower", "upper")


def source(args: Namespace, path: Path) -> Source:
    decimal = {"point": ".", "comma": ","}.get(args.decimal)
    return Source(
        path,
        decimal=decimal,
        encoding=args.encoding,
        sheet=args.sheet,
        keep_totals=getattr(args, "keep_totals", False),
        date_order=args.date_order,
    )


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


def show_summary(model: "BaseEstimator", rows: int = 30) -> None:
    """It repeats the fit's warning about its likelihood, which names a remedy."""
    from mthol.estimators.base import fit_of

    summary, misfit = model.summary(rows), fit_of(model).misfit
    show((summary.replace(misfit, with_flags(misfit)) if misfit else summary) + "\n")


def write_report(args: Namespace, model: "BaseEstimator", evidence: "Evidence | None") -> None:
    from mthol.report.page import page

    write_text(args.report, page(model, evidence, args.warnings, with_flags))
    held = "" if evidence is None else " It shows each task's rows, so share it as you would them."
    say(f"Wrote the report in {args.report}.{held}")


def _loose_spelling(label: object) -> str:
    """Without the letter case, leading zeros or ".0" that a spreadsheet may have changed."""
    return str(label).casefold().lstrip("0").removesuffix(".0")


def _warn_of_new_tasks(labels: pd.Series, known: Labels) -> None:
    new = pd.unique(labels[~labels.isin(list(known))])
    if not len(new):
        return
    message = f"These tasks are new, and are predicted from the population: {listing(new)}."
    twin = {_loose_spelling(label): label for label in known}.get(_loose_spelling(new[0]))
    if twin is not None:
        message += f" Labels count as typed, so {new[0]!r} is not {twin!r}."
    warnings.warn(message, stacklevel=1)


def _predictions(fit: "Fit", new: "NewRows", level: float | None) -> dict[str, np.ndarray]:
    """Classes are in the model's order, which ``classes_`` need not be."""
    from mthol.estimators.settings import tails

    classes = fit.schema.classes
    ends = {}
    if level is not None:
        ends["lower"], ends["upper"] = fit.quantiles(new, tails(level), classes is None)
    if classes is None:
        mean, variance, noise = fit.moments(new)
        results = {"mean": mean, "std": np.sqrt(variance + noise)} | ends
        return {name: values.ravel() for name, values in results.items()}
    chance = cast("Classes", fit.likelihood).chances(fit.scores(new))
    if len(classes) > 2:
        return {"class": classes[chance.argmax(-1).ravel()]} | {
            f"{name}_{label}": values[..., k].ravel()
            for name, values in ({"probability": chance} | ends).items()
            for k, label in enumerate(classes)
        }
    say(f"mean is the probability of the class {str(classes[1])!r}.")
    likeliest = classes[(chance > 0.5).astype(int)]
    results = {"mean": chance, "std": np.sqrt(chance * (1 - chance)), "class": likeliest} | ends
    return {name: values.ravel() for name, values in results.items()}


def open_model(args: Namespace) -> tuple["BaseEstimator", "Schema", New]:
    """The model that is to predict, and the rows of the file."""
    reuse_compiled_code()
    model = mthol.load(args.model)
    from mthol.estimators.base import fit_of

    schema = fit_of(model).schema
    if schema.sparse:
        raise ValueError(f"{args.model} was fitted to a sparse matrix. Predict with it in Python.")
    if args.level is not None and not hasattr(model, "predict_interval"):
        raise ValueError(f"{args.model} is a baseline, which gives no intervals. Drop --level.")
    new = read_new(
        source(args, args.file),
        schema.known_cells,
        args.keep,
        task=schema.task_column,
        size=schema.size,
        optional=schema.optional_columns,
    )
    if len(schema.task_columns) > 1:
        new.X[schema.task_column] = schema.task_of(new.X)
    return model, schema, new


def predict(args: Namespace) -> None:
    model, schema, (X, kept, _) = open_model(args)
    show_predictions(model, schema.read(X, type(model).__name__), X, kept, args.level)


def show_predictions(
    model: "BaseEstimator",
    new: "NewRows",
    X: pd.DataFrame,
    table: pd.DataFrame,
    level: float | None,
    of_file: bool = True,
) -> None:
    """After the columns of ``table``, the task, and if the rows are ``of_file``, any dates."""
    from mthol.estimators.base import fit_of

    fit = fit_of(model)
    schema = fit.schema
    if (task := schema.task_column) is not None:
        _warn_of_new_tasks(X[task], schema.tasks)
        table[task] = X[task]
    for column in schema.inputs:
        if column.clock and of_file:
            table[column.name] = X[column.name].astype(str).mask(X[column.name].isna())
    predictions = _predictions(fit, new, level)
    table = table.rename(columns={name: f"{name}_in_file" for name in (*_RESULTS, *predictions)})
    if schema.outputs is not None:
        table = table.rename(columns={"task": "task_in_file"})
        table = table.loc[table.index.repeat(len(schema.outputs))]
        if of_file:
            table = table.assign(row=table.index)
        table = table.assign(task=np.tile(schema.outputs, len(X)))
    show(csv_text(table.assign(**predictions)))


def summary(args: Namespace) -> None:
    require_outputs([args.report], [args.model])
    reuse_compiled_code()
    model = mthol.load(args.model)
    if not hasattr(model, "summary"):
        raise ValueError(f"{args.model} is a baseline, which has no summary. Open it in Python.")
    if args.report:
        write_report(args, model, None)
    show_summary(model, args.rows)
