"""Deliver Ctrl-C where the process can survive it.

JAX compiles in a thread that it abandons on a ``KeyboardInterrupt``, and that thread then crashes
Python's exit. An extension module that is interrupted while it loads can abort too.
"""

import _thread
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import FrameType

#: Modules whose calls must be left to finish.
COMPILER = "jax._src.compiler"
IMPORTER = "importlib._bootstrap"
# A postponed interrupt is tried again after this long.
_RETRY_SECONDS = 0.02
# For this long after an interrupt, its clean-up is safe from another.
_CLEAN_UP_SECONDS = 2.0


class Interrupts:
    """A handler of SIGINT that passes it to ``deliver`` once no ``fragile`` module is running."""

    def __init__(
        self, deliver: Callable[[int, FrameType | None], object], fragile: Collection[str]
    ) -> None:
        self._deliver = deliver
        self._fragile = fragile
        self._retry: threading.Timer | None = None
        self._delivered_at = -float("inf")
        #: Whether an interrupt is being held back.
        self.pending = False
        #: Whether any has come.
        self.received = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.received = True
        stack = traceback.walk_stack(frame) if frame else ()
        if any(caller.f_globals.get("__name__") in self._fragile for caller, _ in stack):
            self.postpone()
            return
        self.pending = False
        # A second press must not cut short the clean-up after the first.
        recent = time.monotonic() - self._delivered_at < _CLEAN_UP_SECONDS
        if not (recent and isinstance(sys.exception(), KeyboardInterrupt)):
            self._delivered_at = time.monotonic()
            self._deliver(number, frame)

    def postpone(self) -> None:
        """Try again in a moment."""
        self.cancel_retry()
        self.pending = True
        self._retry = threading.Timer(_RETRY_SECONDS, _thread.interrupt_main)
        self._retry.start()

    def cancel_retry(self) -> None:
        if self._retry is not None:
            self._retry.cancel()


@contextmanager
def interruptible(fragile: Collection[str] = (COMPILER,)) -> Iterator[None]:
    """Hold Ctrl-C back while a ``fragile`` module runs, and never lose it. The outermost rules."""
    outer_handler = signal.getsignal(signal.SIGINT)
    outer_hook = sys.unraisablehook
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or not callable(outer_handler) or isinstance(outer_handler, Interrupts):
        yield
        return
    handler = Interrupts(outer_handler, fragile)

    def unraisable(event: "sys.UnraisableHookArgs") -> None:
        # Python drops an exception from a finaliser, or from JAX's hook in the garbage collector.
        if event.exc_type is KeyboardInterrupt:
            handler.postpone()
        else:
            outer_hook(event)

    try:
        sys.unraisablehook = unraisable
        signal.signal(signal.SIGINT, handler)
        yield
    except Exception as error:
        # Compiled code can report an interrupt as an error of its own.
        if handler.received and outer_handler is signal.default_int_handler:
            handler.pending = False
            raise KeyboardInterrupt from error
        raise
    finally:
        handler.cancel_retry()
        sys.unraisablehook = outer_hook
        signal.signal(signal.SIGINT, outer_handler)
        if handler.pending:
            outer_handler(signal.SIGINT, None)
