"""``mthol demo`` and ``mthol reproduce``."""

from argparse import Namespace
from functools import partial
from importlib import import_module
from pathlib import Path

from mthol.cli.arguments import PAPER
from mthol.cli.console import reuse_compiled_code, say, show
from mthol.tables.files.atomic import require_place


def demo(args: Namespace) -> None:
    require_place(args.out)
    if args.out.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"--out must end in .png, .pdf or .svg, unlike {args.out}.")
    reuse_compiled_code()
    from mthol.experiments.demo import run

    show(run(args.out, args.splits) + "\n")


def reproduce(args: Namespace) -> None:
    folder = args.out or Path("mthol-results", f"{args.name}-quick" if args.quick else args.name)
    folder.mkdir(parents=True, exist_ok=True)
    reuse_compiled_code()
    if args.name in PAPER:
        run = partial(import_module("mthol.experiments.paper").reproduce, args.name)
    else:
        run = import_module(f"mthol.experiments.{args.name}").reproduce
    show(run(folder, args.quick, args.splits, args.only))
    say(f"The tables and pictures are in {folder}.")
