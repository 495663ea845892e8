"""The two streams, and the start of JAX."""

import io
import re
import sys

from mthol.cli.cache import reuse_compiled_code

__all__ = ["reuse_compiled_code", "say", "show"]


def _printable(text: str) -> str:
    """A label from a file must not be able to steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def say(message: str, verbatim: str = "") -> None:
    """One line on standard error, and then any text whose spaces matter."""
    print(_printable(" ".join(message.split()) + verbatim), file=sys.stderr)


def show(text: str) -> None:
    """A result on standard output, in UTF-8."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    sys.stdout.write(_printable(text) if sys.stdout.isatty() else text)
