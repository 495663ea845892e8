"""The ``mthol`` command. JAX is imported only once a command needs it."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from mthol import __version__


def _demo(args: argparse.Namespace) -> None:
    if args.splits < 1:
        raise ValueError(f"--splits must be at least 1, not {args.splits}.")
    if not args.out.parent.is_dir():
        raise ValueError(f"There is no folder {args.out.parent}. Make it, or choose another --out.")
    if args.out.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"--out must end in .png, .pdf or .svg, unlike {args.out}.")
    from mthol.experiments import demo

    print(demo.run(args.out, args.splits))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mthol", description="Bayesian multi-task learning.")
    parser.add_argument("--version", action="version", version=f"mthol {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    demo = commands.add_parser("demo", help="fit embedded data, beside separate and pooled models")
    demo.add_argument(
        "--out", type=Path, default=Path("mthol-demo.png"), help="the picture (%(default)s)"
    )
    demo.add_argument(
        "--splits", type=int, default=3, help="random splits to average (%(default)s)"
    )
    demo.set_defaults(run=_demo)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    args = _parser().parse_args(argv)
    try:
        args.run(args)
    except (OSError, ValueError) as error:
        print(f"mthol: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
