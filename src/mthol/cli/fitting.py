"""``mthol fit`` and ``mthol compare``. A mistake in the file is named before JAX loads."""

import warnings
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

import mthol
from mthol.arrays import Labels
from mthol.cli import advice
from mthol.cli.console import reuse_compiled_code, say, show
from mthol.cli.using import require_outputs, show_summary, source, write_report
from mthol.tables.columns import listing
from mthol.tables.files.frames import Roles, Training, read_new, read_training
from mthol.tables.files.writing import csv_text
from mthol.tables.inputs import read_times
from mthol.tables.times import Clock

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_NUTS = ("num_chains", "num_warmup", "num_samples", "target_accept")
_OF_NUMBERS = ("likelihood", "exposure", "trials")
_KINDS = {"O": " (categories)", "M": " (dates)", "m": " (durations)"}
_BASELINES = {"separate": "Separate", "pooled": "Pooled", "mthol-published": "MTHOL"}


def _given(args: Namespace, *names: str) -> list[str]:
    return [f"--{name.replace('_', '-')}" for name in names if getattr(args, name) is not None]


def _wants_classes(args: Namespace) -> bool | None:
    """What the options say of the target, if anything."""
    numbers = _given(args, *_OF_NUMBERS) + ["--target-type real"] * (args.target_type == "real")
    classes = _given(args, "ordered") + ["--target-type classes"] * (args.target_type == "classes")
    if numbers and classes:
        raise ValueError(f"{numbers[0]} is for numbers, and {classes[0]} for classes. Give one.")
    if len(_given(args, "exposure", "trials")) > 1:
        raise ValueError("A likelihood takes --exposure or --trials, not both. Give one.")
    if twice := [level for level in args.ordered or () if args.ordered.count(level) > 1]:
        raise ValueError(f"--ordered has {twice[0]!r} twice. Give each level once, lowest first.")
    return bool(classes) if numbers or classes else None


def _kind(args: Namespace, data: Training) -> str:
    count = "two" if len(data.classes) == 2 else len(data.classes)
    if args.ordered is not None:
        return f"{count} ordered classes (from the lowest: {listing(data.classes)})"
    if data.classes:
        return f"{count} classes" + f" ({listing(data.classes)})" * (len(data.classes) > 2)
    size = f", with the {'exposure' if args.exposure else 'trials'} in {data.size!r}"
    named = f"numbers under the likelihood {args.likelihood}" if args.likelihood else "real numbers"
    return named + size * (data.size is not None)


def _read(args: Namespace, path: Path, models: list[str]) -> Training:
    if not args.target:
        raise ValueError("Name the column to predict with --target.")
    if args.solver and "gp" not in models:
        raise ValueError("--solver is for the GP. Choose the model gp, or leave it out.")
    if args.shared and models and "linear" not in models:
        raise ValueError("--shared is for the linear model. Choose that, or leave it out.")
    if args.inference != "nuts" and (given := _given(args, *_NUTS)):
        raise ValueError(f"{given[0]} needs --inference nuts.")
    columns = args.target, args.task, args.inputs or None, args.drop, args.categories
    target = _wants_classes(args), args.exposure or args.trials, args.ordered
    roles = Roles(*columns, *target, args.groups, args.time, args.shared)
    data = read_training(source(args, path), roles)
    kinds = [name + _KINDS.get(data.X[name].dtype.kind, "") for name in data.inputs]
    tasks = data.X[data.task].nunique() if data.task else len(args.target)
    say(
        f"{len(data.X):,} rows, {tasks:,} task{'s' * (tasks > 1)}, and a target of "
        f"{_kind(args, data)}. Inputs: {listing(kinds, 40) or 'none'}."
    )
    for note in advice.on_pairs(data):
        say(note)
    if not _given(args, *_OF_NUMBERS, "target_type") and (line := advice.on_target(data)):
        warnings.warn(line, stacklevel=1)
    if line := advice.on_time(data):
        warnings.warn(line, stacklevel=1)
    return data


def _estimator(name: str, args: Namespace, data: Training) -> "BaseEstimator":
    kind = "Classifier" if data.classes else "Regressor"
    if name not in ("linear", "gp"):
        model = getattr(mthol.baselines, _BASELINES.get(name, name.upper()) + kind)(data.task)
        options = {"task_intercepts": True} if name == "pooled" else {}
    else:
        model = getattr(mthol, f"MultiTask{'GP' * (name == 'gp')}{kind}")(data.task)
        names = *_NUTS, "degree", "max_steps", "checkpoint", "likelihood"
        given = {k: getattr(args, k, None) for k in names}
        given["exposure_column" if args.exposure else "trials_column"] = data.size
        given["ordered"] = args.ordered is not None or None
        given["group_columns"] = data.groups or None
        given |= (
            {"time_column": data.time} if name == "gp" else {"shared_columns": data.shared or None}
        )
        options = {k: value for k, value in given.items() if value is not None}
        options |= {"inference": args.inference, "random_state": args.seed}
    if name == "gp" and args.solver:
        named = args.solver.title() if args.solver in ("auto", "cholesky") else args.solver.upper()
        options["solver"] = getattr(mthol.solvers, named)()
    return model.set_params(kernel=args.kernel, **options)


def _hold_out(args: Namespace) -> str:
    return args.hold_out or ("later" if args.time else "rows")


def _known(cells: pd.Series) -> Labels | Clock | None:
    """What `read_new` needs to read further cells of this column."""
    if cells.dtype.kind in "mM":
        return Clock.learn(*read_times(cells))
    return None if cells.dtype.kind == "f" else cells.dropna().unique()


def _read_test(args: Namespace, data: Training) -> tuple[pd.DataFrame, pd.Series | pd.DataFrame]:
    known = {name: _known(data.X[name]) for name in data.X}
    X, _, y = read_new(source(args, args.test), known, (), args.target, data.classes, data.task)
    return X, y.set_axis(data.y.columns, axis=1) if data.y.ndim == 2 else y.iloc[:, 0]


def _save(model: "BaseEstimator", args: Namespace) -> None:
    """And say what the file holds of the data."""
    model.save(args.out, **({"keep_rows": args.keep_rows} if args.model == "linear" else {}))
    if args.model == "gp" or args.keep_rows:
        held = " It holds the training data: share it only with those who may see them."
    else:
        held = " For its kernel, it holds the inputs of every training row." * bool(args.kernel)
    say(f"Saved the model in {args.out}.{held}")


def fit(args: Namespace) -> None:
    require_outputs([args.out, args.report], [args.file, args.test])
    if not args.report and (given := _given(args, "test", "hold_out")):
        raise ValueError(f"The rows of {given[0]} are judged in a report. Add --report FILE.html.")
    if args.hold_out == "later" and not args.time:
        raise ValueError("--hold-out later needs to know the time. Name its column with --time.")
    if args.checkpoint and (args.model, args.inference) == ("linear", "map"):
        raise ValueError("--checkpoint is for a GP or for NUTS. Leave it out.")
    data = _read(args, args.file, [args.model])
    test = _read_test(args, data) if args.test else None
    reuse_compiled_code()
    model = _estimator(args.model, args, data).fit(data.X, data.y)
    _save(model, args)
    if args.report:
        from mthol.report.evidence import gather

        hold_out = _hold_out(args)
        if test is None and hold_out != "none":
            say(
                f"Checking it with --hold-out {hold_out}, by further fits. To skip that, give none."
            )
        write_report(args, model, gather(model, data, hold_out, test, args.seed))
    show_summary(model)


def _rivals(args: Namespace, data: Training) -> dict[str, "BaseEstimator"]:
    """The models to compare. A baseline's normal density is no match for a count's probability."""
    from mthol.likelihoods import for_targets
    from mthol.report.evidence import with_shared_effects, without_groups

    family = for_targets(args.likelihood or "gaussian")
    if len(data.classes) <= 2 and family.has_noise:
        names = args.models or ["linear", "separate", "pooled"]
        if not family.is_conjugate and (normal := [k for k in names if k not in ("linear", "gp")]):
            say(f"These baselines assume normal noise: {', '.join(normal)}.")
        models = {name: _estimator(name, args, data) for name in names}
        return {name: without_groups(model, data.labels_only) for name, model in models.items()}
    able = ["linear", "gp"] + ["pooled"] * (args.kernel is None)
    names = args.models or ["linear", able[-1]]
    if unable := [name for name in names if name not in able]:
        raise ValueError(
            f"The baseline {unable[0]} takes only real numbers or two classes. For this target, "
            f"choose --models from {', '.join(able)}."
        )
    models = {name: _estimator(name.replace("pooled", "linear"), args, data) for name in names}
    if "pooled" in models:
        models["pooled"] = with_shared_effects(models["pooled"], data)
        say("pooled is the linear model with the same coefficients in every task.")
    return models


def compare(args: Namespace) -> None:
    if args.target and len(args.files) > 1:
        raise ValueError("Give one table with --target, or several saved models without it.")
    if len(args.files) == 1:
        data = _read(args, args.files[0], args.models or [])
        reuse_compiled_code()
        models = _rivals(args, data)
        hold_out = _hold_out(args)
        say(f"Fitting {', '.join(models)} in {args.folds} folds, with --hold-out {hold_out}.")
        how = {"folds": args.folds, "hold_out": hold_out, "time_column": data.time}
        table = mthol.compare(models, data.X, data.y, random_state=args.seed, **how)
    else:
        if given := _given(args, *_OF_NUMBERS, "ordered"):
            raise ValueError(f"Saved models keep their own likelihoods. Leave out {given[0]}.")
        reuse_compiled_code()
        from mthol.estimators.base import fit_of

        models = {str(path): mthol.load(path) for path in args.files}
        dense = {fit_of(model).likelihood.has_noise: name for name, model in models.items()}
        if len(dense) > 1:
            raise ValueError(
                f"{dense[True]} gives densities and {dense[False]} probabilities, which cannot be "
                "ranked together. Compare models of real numbers, or models of counts or classes."
            )
        table = mthol.compare(models, hold_out=args.hold_out or "rows")
    show(csv_text(table.round(6).rename_axis("model").reset_index()))
