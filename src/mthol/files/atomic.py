"""Write a file so that a kill or a full disk leaves the old one whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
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
    if not os.access(path.resolve().parent, os.W_OK):
        raise PermissionError(f"You may not write in the folder {path.parent}. Choose another.")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that takes the place of ``path`` only once it is whole and on the disk."""
    require_place(path)
    path = path.resolve()
    draft = path.with_name(f".{path.name[:50]}.{uuid4().hex[:8]}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
