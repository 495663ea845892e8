"""``mthol fit`` and ``mthol compare``. A mistake in the file is named before JAX loads."""

from argparse import Namespace
from typing import Any

import mthol
from mthol.cli.console import reuse_compiled_code, say, show
from mthol.cli.using import known_columns, require_outputs, source, write_report
from mthol.tables.files.frames import Roles, Training, read_new, read_training
from mthol.tables.files.writing import csv_text

_NUTS = ("num_chains", "num_warmup", "num_samples", "target_accept")
_BASELINES = {"separate": "Separate", "pooled": "Pooled", "mthol-published": "MTHOL"}


def _read(args: Namespace, path: Any, models: list[str]) -> Training:
    if not args.target:
        raise ValueError("Name the column to predict with --target.")
    if args.solver and "gp" not in models:
        raise ValueError("--solver is for the GP. Choose the model gp, or leave it out.")
    if args.inference != "nuts" and (given := [k for k in _NUTS if getattr(args, k)]):
        raise ValueError(f"--{given[0].replace('_', '-')} needs --inference nuts.")
    classes = None if args.target_type is None else args.target_type == "classes"
    roles = Roles(args.target, args.task, args.inputs or None, args.drop, args.categories, classes)
    data = read_training(source(args, path), roles)
    inputs = [name for name in data.X if name != data.task]
    kinds = [name + " (categories)" * (data.X[name].dtype == "category") for name in inputs]
    tasks = data.X[data.task].nunique() if data.task else len(args.target)
    say(
        f"{len(data.X):,} rows, {tasks:,} task{'s' * (tasks > 1)}, and a target of "
        f"{'two classes' if data.classes else 'real numbers'}. Inputs: "
        f"{', '.join(kinds[:40]) or 'none'}{f' and {len(kinds) - 40:,} more' * (len(kinds) > 40)}."
    )
    return data


def _estimator(name: str, args: Namespace, data: Training) -> Any:
    kind = "Classifier" if data.classes else "Regressor"
    if name not in ("linear", "gp"):
        model = getattr(mthol.baselines, _BASELINES.get(name, name.upper()) + kind)(data.task)
        options = {"task_intercepts": True} if name == "pooled" else {}
    else:
        model = getattr(mthol, f"MultiTask{'GP' * (name == 'gp')}{kind}")(data.task)
        given = {k: getattr(args, k, None) for k in (*_NUTS, "degree", "max_steps", "checkpoint")}
        options = {k: value for k, value in given.items() if value is not None}
        options |= {"inference": args.inference, "random_state": args.seed}
    if name == "gp" and args.solver:
        named = args.solver.title() if args.solver in ("auto", "cholesky") else args.solver.upper()
        options["solver"] = getattr(mthol.solvers, named)()
    return model.set_params(kernel=args.kernel, **options)


def fit(args: Namespace) -> None:
    require_outputs([args.out, args.report], [args.file, args.test])
    if args.test and not args.report:
        raise ValueError("The rows of --test are judged in a report. Add --report FILE.html.")
    if args.checkpoint and (args.model, args.inference) == ("linear", "map"):
        raise ValueError("--checkpoint is for a GP or for NUTS. Leave it out.")
    data = _read(args, args.file, [args.model])
    X, y = data.X, data.y
    if args.test:
        columns = known_columns(data.X)
        X, _, y = read_new(
            source(args, args.test), columns, (), args.target, data.classes, data.task
        )
        y = y.set_axis(data.y.columns, axis=1) if data.y.ndim == 2 else y.iloc[:, 0]
    reuse_compiled_code()
    model = _estimator(args.model, args, data).fit(data.X, data.y)
    model.save(args.out)
    say(f"Saved the model in {args.out}.")
    if args.report:
        write_report(args.report, model, X, y, held_out=bool(args.test))
    show(model.summary() + "\n")


def compare(args: Namespace) -> None:
    if args.target and len(args.files) > 1:
        raise ValueError("Give one table with --target, or several saved models without it.")
    if len(args.files) == 1:
        data = _read(args, args.files[0], args.models)
        reuse_compiled_code()
        models = {name: _estimator(name, args, data) for name in args.models}
        say(f"Fitting {', '.join(models)} in {args.folds} folds.")
        table = mthol.compare(models, data.X, data.y, folds=args.folds, random_state=args.seed)
    else:
        reuse_compiled_code()
        table = mthol.compare({str(path): mthol.load(path) for path in args.files})
    show(csv_text(table.round(6).rename_axis("model").reset_index()))
