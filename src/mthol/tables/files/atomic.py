"""Write a file so that a kill or a full disk leaves the old one whole."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO
from uuid import uuid4


def require_place(path: Path) -> None:
    """Refuse a path at which no file can be written, before any work is spent on its content."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent}. Make it, or choose another.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not path.is_file():
        raise OSError(f"{path} is not a regular file. Choose another name.")
    # A rename ignores the old file's permissions, and `access` lets an administrator do anything.
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise PermissionError(f"{path} is read-only. Make it writable, or choose another name.")
    if not os.access(path.resolve().parent, os.W_OK):
        raise PermissionError(f"You may not write in the folder {path.parent}. Choose another.")


def _inherit_permissions(draft: Path, old: os.stat_result) -> None:
    """Give the draft the old file's owner, group and mode, and no reader that it did not have."""
    mode = stat.S_IMODE(old.st_mode)
    if sys.platform != "win32":
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):
                os.chown(draft, owner, group)
        if draft.stat().st_gid != old.st_gid:
            # Another group may do no more than everyone could.
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    draft.chmod(mode)


def _sync_folder(folder: Path) -> None:
    """Put a rename on the disk. Windows and some network file systems cannot sync a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that takes the place of ``path`` only once it is whole and on the disk."""
    require_place(path)
    path = path.resolve()
    draft = path.with_name(f".{path.name[:50]}.{uuid4().hex[:8]}.tmp")
    opener = partial(os.open, mode=0o600 if path.exists() else 0o666)
    try:
        with open(draft, "xb", opener=opener) as file:
            yield file
            file.flush()
            if path.exists():
                _inherit_permissions(draft, path.stat())
            os.fsync(file.fileno())
        draft.replace(path)
        _sync_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)
