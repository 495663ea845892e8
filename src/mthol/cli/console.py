"""The two streams, and the start of JAX."""

import io
import os
import re
import sys
from importlib.metadata import version


def _printable(text: str) -> str:
    """A label from a file must not be able to steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def say(message: str) -> None:
    """One line on standard error."""
    print(_printable(" ".join(message.split())), file=sys.stderr)


def show(text: str) -> None:
    """A result on standard output, in UTF-8."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    sys.stdout.write(_printable(text) if sys.stdout.isatty() else text)


def reuse_compiled_code() -> None:
    """Keep what JAX compiles in the user's cache, unless the user has chosen a place for it."""
    import jax
    import pooch

    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = pooch.os_cache("mthol") / f"compiled-{version('jaxlib')}"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            return
        if not os.access(folder, os.W_OK):
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
