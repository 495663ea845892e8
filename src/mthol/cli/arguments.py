"""The commands and their options."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from mthol.version import __version__

OUR_MODELS = ("linear", "gp")
MODELS = (*OUR_MODELS, "separate", "pooled", "mtfl", "mtrl", "mtgp", "mthol-published")
PAPER = ("sarcos", "sentiment", "school", "letters")
EXPERIMENTS = (*PAPER, "preconditioning", "training", "degrees")
HOLD_OUTS = ("rows", "tasks", "later")
SOLVERS = ("auto", "cholesky", "pcg", "var", "fitc", "pitc")
_EXAMPLES = {
    "fit": """
  mthol fit visits.csv --formula 'weight ~ week * diet + (week | patient)' \\
      --out weight.mthol
  mthol fit visits.xlsx --task patient --target weight --time date \\
      --model gp --out weight.mthol --report weight.html
  mthol fit cases.csv --task county --target deaths --groups state \\
      --likelihood negative_binomial --exposure people --out cases.mthol""",
    "predict": "\n  mthol predict weight.mthol new.csv --level 0.9 --keep visit",
    "forecast": "\n  mthol forecast weight.mthol visits.xlsx --steps 12",
    "compare": """
  mthol compare visits.xlsx --task patient --target weight --time date \\
      --models linear gp separate pooled --hold-out later""",
    "summary": "\n  mthol summary weight.mthol --report weight.html",
    "demo": "\n  mthol demo --out demo.pdf",
    "reproduce": "\n  mthol reproduce school --splits 2",
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today could be made ambiguous by a later option.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"mthol: {message}. See {self.prog} --help.\n")


def _whole(least: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(f"give a whole number from {least}, not {text!r}")
        return int(text)

    return read


def _degree(text: str) -> str | tuple[float, ...]:
    try:
        return text if text == "auto" else tuple(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"give 2, 1,2,3 or auto, not {text!r}") from None


def _level(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"give a share such as 0.9, not {text!r}")
    return float(text)


def _add_columns(group: argparse._ActionsContainer, flag: str, text: str) -> None:
    group.add_argument(flag, nargs="+", action="extend", default=[], metavar="COLUMN", help=text)


def _add_table(command: argparse.ArgumentParser) -> None:
    text = "CSV, TSV, xlsx or Parquet; - is standard input"
    command.add_argument("file", type=Path, metavar="FILE", help=text)


def _add_report(command: argparse._ActionsContainer) -> None:
    text = "write a page of findings and pictures"
    command.add_argument("--report", type=Path, metavar="FILE.html", help=text)


def _add_reading(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("reading the file").add_argument
    add(
        "--decimal",
        choices=("point", "comma"),
        help="the decimal mark, where the cells leave doubt",
    )
    add(
        "--date-order",
        choices=("dmy", "mdy", "ymd"),
        help="of day, month and year, where dates such as 01/02/2024 leave doubt; a model keeps it",
    )
    add("--encoding", help="of text that is not UTF-8, marked UTF-16 or Windows-1252")
    add("--sheet", help="the sheet of a workbook")


def _period(text: str) -> float | None:
    try:
        return None if text == "none" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a number or none, not {text!r}") from None


def _add_training(command: argparse.ArgumentParser) -> None:
    roles = command.add_argument_group("columns")
    text = "the model as in lme4, such as 'y ~ x + (1 | g)', in place of --task, --target and so on"
    roles.add_argument("--formula", action="append", metavar="TEXT", help=text)
    roles.add_argument("--task", metavar="COLUMN", help="says which task each row is of")
    _add_columns(roles, "--target", "what to predict; several, without --task, are one task each")
    _add_columns(roles, "--inputs", "what to predict from (every other column)")
    _add_columns(roles, "--drop", "columns to leave out")
    _add_columns(roles, "--categories", "inputs that are categories, whatever they look like")
    _add_columns(roles, "--groups", "further groupings, such as rater, or school:class if nested")
    roles.add_argument(
        "--slopes",
        nargs="+",
        action="append",
        metavar=("GROUP", "COLUMN"),
        help="one of --groups, and inputs in which its levels have slopes, for the linear model",
    )
    _add_columns(roles, "--shared", "inputs with one effect in every task, for the linear model")
    roles.add_argument("--time", metavar="COLUMN", help="the input of dates, or of another time")
    roles.add_argument(
        "--target-type",
        choices=("real", "classes"),
        help="(classes if the target is text or has two values, and otherwise real)",
    )
    roles.add_argument(
        "--keep-totals", action="store_true", help="rows that look like totals or averages are data"
    )
    add = command.add_argument_group("the kind of target").add_argument
    add("--likelihood", metavar="NAME", help="for numbers, such as student_t or poisson (gaussian)")
    add("--exposure", metavar="COLUMN", help="for counts: the time or population that each is of")
    add("--trials", metavar="COLUMN", help="for counts of successes: how many were tried")
    add(
        "--ordered",
        nargs="*",
        metavar="LEVEL",
        help="the classes have an order: give them lowest first, unless they are numbers",
    )
    add = command.add_argument_group("with --formula").add_argument
    add("--weights", metavar="COLUMN", help="precisions, as in lme4")
    add("--known-variance", metavar="COLUMN", help="variances that are all the noise there is")
    add("--noise-by", metavar="COLUMN", help="each of its levels has its own noise")
    add = command.add_argument_group("the fit").add_argument
    add("--inference", choices=("map", "nuts"), default="map", help="(%(default)s)")
    add(
        "--degree",
        type=_degree,
        help="of the prior: a number, a list such as 1,2,3, or auto (auto; for a GP, 2)",
    )
    add("--kernel", help="for a GP, such as rbf or matern52+linear; for the others, rbf or linear")
    text = "for a GP with --time: periods, which for dates are in days, or none (found in the data)"
    add("--seasons", nargs="+", type=_period, metavar="PERIOD", help=text)
    add("--solver", choices=SOLVERS, help="for a GP (auto)")
    add("--max-steps", type=_whole(1), metavar="N", help="of the search for the mode")
    add("--num-chains", type=_whole(1), metavar="N", help="for NUTS (4)")
    add("--num-warmup", type=_whole(1), metavar="N", help="for NUTS, in each chain")
    add("--num-samples", type=_whole(8), metavar="N", help="for NUTS, in each chain")
    add("--target-accept", type=_level, metavar="SHARE", help="for NUTS")
    add("--seed", type=_whole(0), default=0, metavar="N", help="(%(default)s)")
    _add_reading(command)


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="mthol", description="Bayesian multi-task learning.")
    top.add_argument("--version", action="version", version=f"mthol {__version__}")
    commands = top.add_subparsers(required=True, metavar="COMMAND", dest="command")

    def command(name: str, module: str, text: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(
            name,
            help=text,
            description=f"{text[0].upper()}{text[1:]}.",
            epilog=f"for example:{_EXAMPLES[name]}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        subparser.set_defaults(module=module)
        return subparser

    fit = command("fit", "fitting", "fit a model to a table, save it, and print its summary")
    _add_table(fit)
    text = "the file to write; a GP's holds the training data, and a --kernel's their inputs"
    fit.add_argument("--out", type=Path, required=True, metavar="MODEL", help=text)
    text = "keep the training rows in a linear model's file too, as comparing saved models needs"
    fit.add_argument("--keep-rows", action="store_true", help=text)
    fit.add_argument("--model", choices=OUR_MODELS, help="(gp with --time, and otherwise linear)")
    fit.add_argument("--checkpoint", metavar="FOLDER", help="resume a GP or NUTS fit from here")
    _add_training(fit)
    report = fit.add_argument_group("the report")
    _add_report(report)
    judged = report.add_mutually_exclusive_group()
    judged.add_argument("--test", type=Path, metavar="FILE", help="other rows, to judge it on")
    text = "what three further fits hold out, to judge it (later with --time, and otherwise rows)"
    judged.add_argument("--hold-out", choices=(*HOLD_OUTS, "none"), help=text)

    predict = command("predict", "using", "print each row's prediction, as CSV")
    predict.add_argument("model", type=Path, metavar="MODEL")
    _add_table(predict)
    predict.add_argument("--level", type=_level, help="add an interval, such as 0.9")
    _add_columns(predict, "--keep", "columns of the file to copy, such as an identifier")
    _add_reading(predict)

    forecast = command("forecast", "forecasting", "print each task's forecast")
    forecast.add_argument("model", type=Path, metavar="MODEL")
    text = "each task's rows so far, such as the file that was fitted"
    forecast.add_argument("file", type=Path, metavar="FILE", help=text)
    add = forecast.add_argument
    when = forecast.add_mutually_exclusive_group(required=True).add_argument
    when("--at", nargs="+", metavar="TIME", help="dates, or numbers, as in the file")
    when(
        "--steps", type=_whole(1), metavar="N", help="so many times after the last that was fitted"
    )
    _add_columns(
        forecast, "--target", "take the file's newer rows in, with these targets, for a GP"
    )
    add("--time", metavar="COLUMN", help="(that of a GP's fit, or else the only one with dates)")
    add("--level", type=_level, default=0.9, help="of the interval (%(default)s)")
    _add_columns(forecast, "--keep", "columns to copy from each task's latest row")
    _add_reading(forecast)

    compare = command("compare", "fitting", "rank models by their predictions of held-out rows")
    compare.add_argument(
        "files",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="a table, for K-fold; or models that were saved after NUTS, for PSIS-LOO",
    )
    compare.add_argument(
        "--models",
        nargs="+",
        choices=MODELS,
        metavar="NAME",
        help=f"from {', '.join(MODELS)} (linear separate pooled, as far as they apply)",
    )
    compare.add_argument("--folds", type=_whole(2), default=5, metavar="N", help="(%(default)s)")
    text = "rows of each task, whole tasks, or later times (later with --time, and otherwise rows)"
    compare.add_argument("--hold-out", choices=HOLD_OUTS, help=text)
    _add_training(compare)

    summary = command("summary", "using", "describe a saved model")
    summary.add_argument("model", type=Path, metavar="MODEL")
    summary.add_argument("--rows", type=_whole(2), default=30, metavar="N", help="in a table (30)")
    _add_report(summary)

    demo = command("demo", "showing", "fit embedded data, beside separate and pooled models")
    demo.add_argument(
        "--out", type=Path, default="mthol-demo.png", help="the picture (%(default)s)"
    )
    demo.add_argument("--splits", type=_whole(1), default=3, metavar="N", help="(%(default)s)")

    reproduce = command("reproduce", "showing", "run, or resume, an experiment of the two papers")
    reproduce.add_argument("name", choices=EXPERIMENTS, metavar="NAME", help=", ".join(EXPERIMENTS))
    reproduce.add_argument("--out", type=Path, metavar="FOLDER", help="(mthol-results/NAME)")
    reproduce.add_argument("--quick", action="store_true", help="a small size, to see that it runs")
    reproduce.add_argument("--splits", type=_whole(1), metavar="N", help="splits or repeats")
    reproduce.add_argument(
        "--only", nargs="+", default=[], metavar="TEXT", help="the methods with this in their names"
    )
    return top
