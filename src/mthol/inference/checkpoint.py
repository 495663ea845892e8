"""The state of a long fit on disk, so that it resumes after being killed."""

import os
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

import jax
import numpy as np

# Writing takes at most this share of a fit's time.
_SHARE_OF_TIME = 0.01
_LEAST_SECONDS = 2.0


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that takes the place of ``path`` only once it is whole and on the disk."""
    path = path.resolve()
    draft = path.with_name(f".{path.name[:100]}.{uuid4().hex[:8]}.tmp")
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


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


class Checkpoint:
    """A folder with one file for each stage of one fit. With no folder, nothing is kept.

    ``fingerprint`` stands for the data and the settings, so that another fit's state is refused.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, fingerprint: str = "") -> None:
        self.folder, self.fingerprint = None if folder is None else Path(folder), fingerprint
        self._next: dict[str, float] = {}
        if self.folder is not None:
            self.folder.mkdir(parents=True, exist_ok=True)

    def is_due(self, stage: str) -> bool:
        return self.folder is not None and time.monotonic() >= self._next.get(stage, 0)

    def save(self, stage: str, state: Any) -> None:
        """Keep a pytree of arrays. Of several processes, only the first writes."""
        if self.folder is None or jax.process_index():
            return
        begin = time.monotonic()
        leaves = (jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(state))
        with replacing(self.folder / f"{stage}.npz") as file:
            np.savez(file, self.fingerprint, *leaves, allow_pickle=False)
        self._next[stage] = begin + max(_LEAST_SECONDS, (time.monotonic() - begin) / _SHARE_OF_TIME)

    def load(self, stage: str, like: Any) -> Any:
        """The saved state, with the structure of ``like``; None if there is none."""
        if self.folder is None or not (path := self.folder / f"{stage}.npz").exists():
            return None
        remedy = "Delete the folder to start again, or name another."
        try:
            with path.open("rb") as stream, np.load(stream, allow_pickle=False) as file:
                fingerprint, *saved = file.values()
        except (zipfile.BadZipFile, ValueError, EOFError, TypeError) as error:
            raise ValueError(f"The checkpoint {path} is damaged. {remedy}") from error
        leaves, structure = jax.tree.flatten(like)
        if str(fingerprint) != self.fingerprint or len(saved) != len(leaves):
            raise ValueError(f"The checkpoint {path} is of other data or settings. {remedy}")
        pairs = zip(saved, leaves, strict=True)
        return jax.tree.unflatten(
            structure, [jax.random.wrap_key_data(a) if _is_key(b) else a for a, b in pairs]
        )
