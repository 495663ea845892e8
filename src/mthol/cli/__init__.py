"""The ``mthol`` command. JAX is imported only once a command needs it."""

import os
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module

from mthol.cli.arguments import parser
from mthol.cli.cache import heal
from mthol.cli.console import say
from mthol.cli.wording import with_flags
from mthol.interrupts import COMPILER, IMPORTER, interruptible

_MISTAKES = (OSError, ValueError, TypeError, MemoryError, FloatingPointError)
# A message about a formula ends with its text, and a line that points into it.
_PLACE = re.compile(r"(\n  .*\n +\^+)$")


def _warn(said: list[str], message: Warning | str, *_: object, **__: object) -> None:
    if not heal(str(message)) and str(message) not in said:
        said.append(str(message))
        say(f"mthol: warning: {with_flags(str(message))}")


def _reason(error: Exception) -> tuple[str, str]:
    """In words; and for a formula, the lines that show the place."""
    if isinstance(error, FileNotFoundError) and error.filename:
        return f"There is no file {error.filename}. Check its name and its folder.", ""
    if isinstance(error, OSError) and error.strerror:
        where = f"{error.filename}: " if error.filename else ""
        return f"{where}{error.strerror}.", ""
    words, *place = _PLACE.split(str(error))
    words = with_flags(words) or "There is not enough memory. Use fewer rows or inputs."
    return words, "".join(place)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status.

    Without ``argv`` the command is the whole process, which Ctrl-C then ends at once.
    """
    fragile = [IMPORTER] if argv is None else [IMPORTER, COMPILER]
    try:
        with interruptible(fragile), warnings.catch_warnings():
            args = parser().parse_args(argv)
            args.warnings = []
            warnings.showwarning = partial(_warn, args.warnings)
            warnings.simplefilter("default", UserWarning)
            getattr(import_module(f"mthol.cli.{args.module}"), args.command)(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has all that it wants. Python must not try to flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except _MISTAKES as error:
        if os.environ.get("MTHOL_DEBUG"):
            raise
        words, place = _reason(error)
        say(f"mthol: {words}", place)
        return 1
    except KeyboardInterrupt:
        if argv is None:
            # Drafts are gone by now. Python's own exit would crash on XLA's unfinished work.
            with suppress(OSError, KeyboardInterrupt):
                sys.stdout.flush()
            os._exit(130)
        return 130
    return 0
