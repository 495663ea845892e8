"""One line on standard error for a linear MAP fit or a prediction, once it has lasted a while."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

#: A fit that is over within this time shows no progress.
QUIET_SECONDS = 15
# The strides double until one takes this long.
_STRIDE_SECONDS = 0.25
_BAR: ContextVar["tqdm | None"] = ContextVar("bar", default=None)


@contextmanager
def shown(wanted: bool, layout: str = "MAP: {n:,} steps [{elapsed}{postfix}]") -> Iterator[None]:
    """Show the steps that `advance` counts within this block."""
    with tqdm(
        bar_format=layout, delay=QUIET_SECONDS, disable=not wanted, mininterval=1, miniters=0
    ) as bar:
        token = _BAR.set(bar)
        try:
            yield
        finally:
            _BAR.reset(token)


def advance(phase: str, steps: int = 1) -> None:
    """Count steps, and say what they are for."""
    if (bar := _BAR.get()) is not None:
        bar.set_postfix_str(phase, refresh=False)
        bar.update(steps)


def strides() -> Iterator[int]:
    """How many steps a compiled loop may take before Python looks at it, and at Ctrl-C, again."""
    steps = 4
    while True:
        begin = time.monotonic()
        yield steps
        if time.monotonic() - begin < _STRIDE_SECONDS:
            steps *= 2
