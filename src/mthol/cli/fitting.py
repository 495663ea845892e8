"""``mthol fit`` and ``mthol compare``. A mistake in the file is named before JAX loads."""

import warnings
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

import mthol
from mthol.arrays import Labels
from mthol.cli import advice, formulas
from mthol.cli.arguments import OUR_MODELS
from mthol.cli.console import reuse_compiled_code, say, show
from mthol.cli.using import require_outputs, show_summary, source, write_report
from mthol.tables.columns import counted, listing
from mthol.tables.files.frames import Roles, Training, read_new, read_training
from mthol.tables.files.writing import csv_text
from mthol.tables.inputs import read_times
from mthol.tables.times import Clock

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_NUTS = ("num_chains", "num_warmup", "num_samples", "target_accept")
_OF_NUMBERS = ("likelihood", "exposure", "trials")
# How an input is described, by the kind of its dtype.
_KINDS = {"O": " (categories)", "M": " (dates)", "m": " (durations)"}
# How a baseline's class name starts, where that is not the option in capitals.
_BASELINES = {"separate": "Separate", "pooled": "Pooled", "mthol-published": "MTHOL"}


def _flags_used(args: Namespace, *names: str) -> list[str]:
    """Those of these options that the user gave, as they are typed."""
    return [f"--{name.replace('_', '-')}" for name in names if getattr(args, name) is not None]


def _wants_classes(args: Namespace) -> bool | None:
    """What the options say of the target, if anything."""
    numbers = _flags_used(args, *_OF_NUMBERS)
    if args.target_type == "real":
        numbers.append("--target-type real")
    classes = _flags_used(args, "ordered")
    if args.target_type == "classes":
        classes.append("--target-type classes")
    if numbers and classes:
        raise ValueError(f"{numbers[0]} is for numbers, and {classes[0]} for classes. Give one.")
    if len(_flags_used(args, "exposure", "trials")) > 1:
        raise ValueError("A likelihood takes --exposure or --trials, not both. Give one.")
    if twice := [level for level in args.ordered or () if args.ordered.count(level) > 1]:
        raise ValueError(f"--ordered has {twice[0]!r} twice. Give each level once, lowest first.")
    return bool(classes) if numbers or classes else None


def _describe_target(args: Namespace, data: Training) -> str:
    count = "two" if len(data.classes) == 2 else len(data.classes)
    if args.ordered is not None:
        return f"{count} ordered classes (from the lowest: {listing(data.classes)})"
    if len(data.classes) > 2:
        return f"{count} classes ({listing(data.classes)})"
    if data.classes:
        return f"{count} classes"
    named = f"numbers under the likelihood {args.likelihood}" if args.likelihood else "real numbers"
    if data.size is None:
        return named
    return f"{named}, with the {'exposure' if args.exposure else 'trials'} in {data.size!r}"


def _require_nuts_for_its_options(args: Namespace) -> None:
    if args.inference != "nuts" and (flags := _flags_used(args, *_NUTS)):
        raise ValueError(f"{flags[0]} needs --inference nuts.")


def _inference_options(args: Namespace) -> dict[str, object]:
    names = *_NUTS, "degree", "max_steps", "checkpoint", "inference"
    options = {option: getattr(args, option, None) for option in names} | {
        "random_state": args.seed
    }
    return {option: value for option, value in options.items() if value is not None}


def _read_formulas(args: Namespace, path: Path) -> formulas.FormulaTable:
    _require_nuts_for_its_options(args)
    table = formulas.prepare(args, path, _inference_options(args))
    reuse_compiled_code()
    return table


def _read(args: Namespace, path: Path, models: list[str]) -> Training:
    if not args.target:
        raise ValueError("Name the column to predict with --target, or give a --formula.")
    if flags := _flags_used(args, *formulas.WITH_A_FORMULA):
        raise ValueError(f"{flags[0]} needs --formula.")
    if (flags := _flags_used(args, "solver", "seasons")) and "gp" not in models:
        raise ValueError(f"{flags[0]} is for the GP. Choose the model gp, or leave it out.")
    if (args.shared or args.slopes) and models and "linear" not in models:
        flag = "--shared" if args.shared else "--slopes"
        raise ValueError(f"{flag} is for the linear model. Choose that, or leave it out.")
    if any(len(entry) < 2 for entry in args.slopes or ()):
        raise ValueError("--slopes needs a grouping and then inputs, as in --slopes item dose.")
    _require_nuts_for_its_options(args)
    roles = Roles(
        targets=args.target,
        task=args.task,
        inputs=args.inputs or None,
        drop=args.drop,
        categories=args.categories,
        classes=_wants_classes(args),
        size=args.exposure or args.trials,
        order=args.ordered,
        groups=args.groups,
        time=args.time,
        shared=args.shared,
        slopes=args.slopes or (),
    )
    data = read_training(source(args, path), roles)
    kinds = [name + _KINDS.get(data.X[name].dtype.kind, "") for name in data.inputs]
    tasks = data.X[data.task].nunique() if data.task else len(args.target)
    say(
        f"{len(data.X):,} rows, {counted(tasks, 'task')}, and a target of "
        f"{_describe_target(args, data)}. Inputs: {listing(kinds, 40) or 'none'}."
    )
    for note in advice.on_pairs(data):
        say(note)
    if not _flags_used(args, *_OF_NUMBERS, "target_type") and (line := advice.on_target(data)):
        warnings.warn(line, stacklevel=1)
    if line := advice.on_time(data):
        warnings.warn(line, stacklevel=1)
    return data


def _options(name: str, args: Namespace, data: Training) -> dict[str, object]:
    """The arguments of the linear model or the GP. What the user left out keeps its default."""
    options = _inference_options(args) | {"likelihood": args.likelihood}
    options["exposure_column" if args.exposure else "trials_column"] = data.size
    options["group_columns"] = data.groups or None
    if args.ordered is not None:
        options["ordered"] = True
    if name == "gp":
        options["time_column"] = data.time
        options["seasons"] = args.seasons and [x for x in args.seasons if x is not None]
    else:
        options["shared_columns"] = data.shared or None
        options["group_slopes"] = data.slopes or None
    if name == "gp" and args.solver:
        named = args.solver.title() if args.solver in ("auto", "cholesky") else args.solver.upper()
        options["solver"] = getattr(mthol.solvers, named)()
    return {option: value for option, value in options.items() if value is not None}


def _estimator(name: str, args: Namespace, data: Training) -> "BaseEstimator":
    kind = "Classifier" if data.classes else "Regressor"
    if name in OUR_MODELS:
        family = "MultiTaskGP" if name == "gp" else "MultiTask"
        model = getattr(mthol, family + kind)(data.task)
        options = _options(name, args, data)
    else:
        family = _BASELINES.get(name, name.upper())
        model = getattr(mthol.baselines, family + kind)(data.task)
        options = {"task_intercepts": True} if name == "pooled" else {}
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
    test = read_new(
        source(args, args.test), known, targets=args.target, classes=data.classes, task=data.task
    )
    y = test.y.set_axis(data.y.columns, axis=1) if data.y.ndim == 2 else test.y.iloc[:, 0]
    return test.X, y


def _save(model: "BaseEstimator", args: Namespace) -> None:
    """And say what the file holds of the data."""
    if args.model == "linear":
        model.save(args.out, keep_rows=args.keep_rows)
    else:
        model.save(args.out)
    if args.model == "gp" or args.keep_rows:
        held = " It holds the training data: share it only with those who may see them."
    elif args.kernel:
        held = " For its kernel, it holds the inputs of every training row."
    else:
        held = ""
    say(f"Saved the model in {args.out}.{held}")


def _default_model(args: Namespace) -> str:
    """The GP forecasts far better. An option that is the linear model's asks for that."""
    is_linear = args.formula or args.shared or args.slopes or args.keep_rows or args.kernel
    return "gp" if args.time and not is_linear else "linear"


def fit(args: Namespace) -> None:
    args.model = args.model or _default_model(args)
    require_outputs([args.out, args.report], [args.file, args.test])
    if not args.report and (flags := _flags_used(args, "test", "hold_out")):
        raise ValueError(f"The rows of {flags[0]} are judged in a report. Add --report FILE.html.")
    if args.hold_out == "later" and not args.time:
        raise ValueError("--hold-out later needs to know the time. Name its column with --time.")
    if args.checkpoint and (args.model, args.inference) == ("linear", "map"):
        raise ValueError("--checkpoint is for a GP or for NUTS. Leave it out.")
    test = None
    if args.formula:
        if len(args.formula) > 1:
            raise ValueError("Give one --formula. To rank several, use mthol compare.")
        models, data = _read_formulas(args, args.file)
        [model] = models.values()
        if args.test:
            rows, _ = formulas.read_table(args, args.test, args.formula, bool(data.classes))
            test = rows, model.targets(rows)
    else:
        data = _read(args, args.file, [args.model])
        test = _read_test(args, data) if args.test else None
        reuse_compiled_code()
        model = _estimator(args.model, args, data)
    model.fit(data.X, data.y)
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
        normal = [name for name in names if name not in OUR_MODELS]
        if normal and not family.is_conjugate:
            say(f"These baselines assume normal noise: {', '.join(normal)}.")
        models = {name: _estimator(name, args, data) for name in names}
        return {name: without_groups(model, data.labels_only) for name, model in models.items()}
    can_pool = args.kernel is None
    able = [*OUR_MODELS, "pooled"] if can_pool else OUR_MODELS
    names = args.models or ["linear", "pooled" if can_pool else "gp"]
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
    if (args.target or args.formula) and len(args.files) > 1:
        raise ValueError("Give one table with --target, or several saved models without it.")
    if len(args.files) == 1:
        models: Mapping[str, BaseEstimator]
        if args.formula:
            models, data = _read_formulas(args, args.files[0])
        else:
            data = _read(args, args.files[0], args.models or [])
            reuse_compiled_code()
            models = _rivals(args, data)
        hold_out = _hold_out(args)
        say(f"Fitting {', '.join(models)} in {args.folds} folds, with --hold-out {hold_out}.")
        table = mthol.compare(
            models,
            data.X,
            data.y,
            folds=args.folds,
            hold_out=hold_out,
            time_column=data.time,
            random_state=args.seed,
        )
    else:
        if flags := _flags_used(args, *_OF_NUMBERS, "ordered"):
            raise ValueError(f"Saved models keep their own likelihoods. Leave out {flags[0]}.")
        reuse_compiled_code()
        from mthol.estimators.base import fit_of

        models = {str(path): mthol.load(path) for path in args.files}
        by_kind = {fit_of(model).likelihood.is_discrete: name for name, model in models.items()}
        if len(by_kind) > 1:
            raise ValueError(
                f"{by_kind[False]} gives densities and {by_kind[True]} "
                "probabilities, which cannot be ranked together. Compare models of real numbers, "
                "or models of counts or classes."
            )
        table = mthol.compare(models, hold_out=args.hold_out or "rows")
    show(csv_text(table.round(6).rename_axis("model").reset_index()))
