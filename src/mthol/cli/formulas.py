"""``--formula``: from a file and the options, to unfitted estimators and their table."""

import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from mthol.cli import advice
from mthol.cli.console import say
from mthol.cli.using import source
from mthol.formulas.files import read_formula_table
from mthol.tables.columns import listing
from mthol.tables.files.frames import Roles, Training
from mthol.tables.files.table import key

if TYPE_CHECKING:
    from mthol.estimators.formula import FormulaClassifier, FormulaRegressor

#: The options that only a formula takes, and those that it takes the place of.
WITH_A_FORMULA = "weights", "known_variance", "noise_by"
_IN_THE_FORMULA = "task target inputs groups slopes shared exposure trials kernel solver seasons"
_IN_THE_FORMULA += " models"
_OF_CLASSES = "bernoulli", "ordinal", "categorical"


class FormulaTable(NamedTuple):
    models: dict[str, "FormulaRegressor | FormulaClassifier"]
    data: Training


def _require_no_rivals(args: Namespace) -> None:
    for name in _IN_THE_FORMULA.split():
        if getattr(args, name, None):
            raise ValueError(f"--formula takes the place of --{name}. Give one of them.")
    if getattr(args, "model", "linear") != "linear":
        raise ValueError("--formula is for the linear model. For a curve, write s(x) in it.")
    if args.ordered is not None and args.likelihood not in (None, "ordinal"):
        raise ValueError("--ordered is --likelihood ordinal. Give one of them.")


def read_table(
    args: Namespace, path: Path, formulas: Sequence[str], are_classes: bool | None
) -> tuple[pd.DataFrame, list[str]]:
    is_ordinal = args.likelihood == "ordinal"
    roles = Roles(
        targets=(),
        drop=args.drop,
        categories=args.categories,
        classes=are_classes,
        order=[] if is_ordinal and args.ordered is None else args.ordered,
    )
    numbers = list(filter(None, [args.weights, args.known_variance]))
    labels = list(filter(None, [args.noise_by]))
    return read_formula_table(source(args, path), formulas, roles, numbers, labels)


def _wants_classes(args: Namespace) -> bool | None:
    if args.likelihood is not None:
        return args.likelihood in _OF_CLASSES
    if args.ordered is not None:
        return True
    return None if args.target_type is None else args.target_type == "classes"


def prepare(args: Namespace, path: Path, options: dict[str, object]) -> FormulaTable:
    """``options`` are the arguments of the fit."""
    _require_no_rivals(args)
    are_classes = _wants_classes(args)
    frame, classes = read_table(args, path, args.formula, are_classes)
    from mthol.estimators.formula import require_two_classes, unfitted

    likelihood = args.likelihood or ("categorical" if classes or are_classes else "gaussian")
    spelled = {key(name): name for name in frame}
    options = options | {"likelihood": "ordinal" if args.ordered is not None else likelihood}
    options |= {x: spelled[key(getattr(args, x))] for x in WITH_A_FORMULA if getattr(args, x)}
    models = {formula: unfitted(formula, **options) for formula in args.formula}  # type: ignore[arg-type]
    first = next(iter(models.values()))
    if likelihood == "bernoulli":
        require_two_classes(first, frame)
    y, task_columns = first.targets(frame), first.task_columns(frame)
    if are_classes and not classes:
        classes = list(map(str, sorted(y.unique())))
    time = None if args.time is None else spelled.get(key(args.time))
    if args.time and time is None:
        raise ValueError(f"--time must be a column of the formula, and {args.time!r} is not.")
    task = task_columns[0] if task_columns else None
    data = Training(frame, y, task, classes, None, [], time, [], {})
    kind = f"the classes {listing(classes)}" if classes else f"the likelihood {likelihood}"
    say(f"{len(frame):,} rows, and the target {y.name}, with {kind}.")
    if are_classes is None and (line := advice.on_target(data)):
        warnings.warn(line, stacklevel=1)
    return FormulaTable(models, data)
