"""Refuse work that the process cannot hold, before any of it is begun."""

import sys

import jax
import numpy as np
import proclimits
import psutil
from jax.typing import DTypeLike

# A value and gradient hold about this many matrices of the size that is factorised.
COPIES = 5
# Reading the limits takes longer than work in this many bytes.
_TRIFLE = 1e5


def _process_limits() -> dict[str, float]:
    """What ``ulimit`` leaves. Libraries reserve gigabytes of address space, which counts."""
    if sys.platform == "win32":
        return {}
    import resource

    used = psutil.Process().memory_info()
    # Only Linux reports the size of the data segment, and macOS does not enforce these limits.
    data = getattr(used, "data", used.rss)
    mapped = used.rss if sys.platform == "darwin" else used.vms
    limits = {}
    for flag, kind, taken in ("v", resource.RLIMIT_AS, mapped), ("d", resource.RLIMIT_DATA, data):
        limit = resource.getrlimit(kind)[0]
        if limit != resource.RLIM_INFINITY:
            limits[f"this process's limit (ulimit -{flag}) leaves"] = max(limit - taken, 0)
    return limits


def _device_limits() -> dict[str, float]:
    """The memory that JAX may use on its default device. A CPU reports none."""
    device = jax.default_device.value
    if device is None or isinstance(device, str):
        device = jax.local_devices(backend=device)[0]
    limit = (device.memory_stats() or {}).get("bytes_limit")
    return {f"the {device.platform.upper()} has": limit} if limit else {}


def _in_gigabytes(num_bytes: float) -> str:
    decimals = 0 if num_bytes >= 1e11 else 1
    return f"{num_bytes / 1e9:,.{decimals}f} GB"


def require_bytes(needed: float, what: str, remedy: str, on_device: bool = True) -> None:
    """Raise a `MemoryError` that names the tightest limit, if ``needed`` exceeds it."""
    if needed < _TRIFLE:
        return
    limits = {"this machine has": psutil.virtual_memory().total, **_process_limits()}
    if container := proclimits.get_memory_budget():
        limits["this container's limit is"] = container.limit
    if on_device:
        limits |= _device_limits()
    name, limit = min(limits.items(), key=lambda item: item[1])
    if needed > limit:
        raise MemoryError(
            f"{what} needs about {_in_gigabytes(needed)}, and {name} {_in_gigabytes(limit)}. "
            f"{remedy}"
        )


def require_memory(
    side: int, dtype: DTypeLike, what: str, remedy: str, on_device: bool = True
) -> None:
    """`require_bytes`, for factorising a dense ``side`` by ``side`` matrix."""
    needed = COPIES * side**2 * np.dtype(dtype).itemsize
    require_bytes(needed, f"{what} on {side:,} rows", remedy, on_device)
