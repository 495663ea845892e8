"""Keep what JAX compiles from one command to the next, sound and within a size.

JAX's own cap is not used. It stops all writing in a folder that was filled without it, reads the
whole folder at each write, and does not see the folders of other versions of jaxlib.
"""

import atexit
import glob
import os
import re
import shutil
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

MOST_BYTES = 500_000_000
_TROUBLE = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.*?)': ")


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


class _CacheEntry(NamedTuple):
    """A compiled program's file. Sorted, these are in the order in which they are removed."""

    #: Whether it is of the installed version of jaxlib.
    is_current: bool
    last_used: float
    size: int
    path: Path


def trim(current: Path, most_bytes: int) -> None:
    """Cut this folder and those of other versions to one total, longest unused entries first."""
    entries = []
    for path in current.parent.glob("compiled-*/*"):
        # Another command may be trimming too.
        with suppress(OSError):
            status = path.stat()
            last_used = max(status.st_atime, status.st_mtime)
            entries.append(_CacheEntry(path.parent == current, last_used, status.st_size, path))
    excess = sum(entry.size for entry in entries) - most_bytes
    for entry in sorted(entries):
        if excess <= 0:
            break
        _remove(entry.path)
        excess -= entry.size
    for folder in set(current.parent.glob("compiled-*")) - {current}:
        with suppress(OSError):
            folder.rmdir()


def _is_damaged(entry: Path) -> bool:
    """Whether it fails JAX's own decompression. A file that cannot be opened may be sound."""
    from jax._src.compilation_cache import decompress_executable

    try:
        decompress_executable(entry.read_bytes())
    except (OSError, MemoryError):
        return entry.is_dir()
    except Exception:
        # The error's class depends on which compressor is installed.
        return True
    return False


def heal(warning: str) -> bool:
    """Whether a warning is JAX's about its cache. If so, remove that program's damaged entries.

    The warning gives a name, which the entries for all shapes share. JAX never overwrites one, so
    an entry that a full disk cut short would otherwise stay for good.
    """
    if not (trouble := _TROUBLE.match(warning)):
        return False
    import jax

    folder = Path(jax.config.values["jax_compilation_cache_dir"])
    _, program = trouble.groups()
    for entry in filter(_is_damaged, folder.glob(f"{glob.escape(program)}-*-cache")):
        _remove(entry)
    return True


def reuse_compiled_code() -> None:
    """Keep what JAX compiles in the user's cache, unless the user has chosen a place for it."""
    import jax
    import pooch

    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = pooch.os_cache("mthol") / f"compiled-{version('jaxlib')}"
        if not folder.is_dir():
            _remove(folder)
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            return
        if not os.access(folder, os.W_OK):
            return
        asked = jax.config.values["jax_compilation_cache_max_size"]
        most_bytes = MOST_BYTES if asked < 0 else asked
        trim(folder, most_bytes)
        atexit.register(trim, folder, most_bytes)
        jax.config.update("jax_compilation_cache_max_size", -1)
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
