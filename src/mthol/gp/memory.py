"""Refuse work that the machine cannot hold, before any of it is begun."""

import os
from typing import Any

import numpy as np

# A value and gradient hold about this many matrices of the size that is factorised.
COPIES = 5


def require_bytes(needed: float, what: str, remedy: str) -> None:
    known = "SC_PHYS_PAGES" in getattr(os, "sysconf_names", {})
    present = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if known else 64e9
    if needed > present:
        raise MemoryError(
            f"{what} needs about {needed / 1e9:,.0f} GB, and this machine has "
            f"{present / 1e9:.0f}. {remedy}"
        )


def require_memory(side: int, dtype: Any, what: str, remedy: str) -> None:
    """The same for a dense square matrix."""
    require_bytes(COPIES * side**2 * np.dtype(dtype).itemsize, f"{what} on {side:,} rows", remedy)
