"""The state of a long fit on disk, so that it resumes after being killed."""

import hashlib
import os
import re
import time
import zipfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import scipy.sparse

from mthol.tables.files.atomic import replacing
from mthol.trees import PyTree, T

# Writing takes at most this share of a fit's time.
_SHARE_OF_TIME = 0.01
# The shortest time between two writes of a stage.
_LEAST_SECONDS = 2.0


def fingerprint(*parts: object) -> str:
    """A digest of arrays, tables and tuples of them by their content, and of all else by name."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, pd.DataFrame | pd.Series):
            names = list(getattr(part, "columns", ()))
            part = names, pd.util.hash_pandas_object(part, index=False).to_numpy()
        elif isinstance(part, scipy.sparse.sparray | scipy.sparse.spmatrix):
            part = part.data, part.indices.astype(np.int64), part.indptr.astype(np.int64)
        if isinstance(part, np.ndarray):
            digest.update(np.ascontiguousarray(part).data)
        elif type(part) is tuple:
            digest.update(fingerprint(*part).encode())
        else:
            digest.update(re.sub(r" at 0x\w+", "", repr(part), flags=re.I).encode())
    return digest.hexdigest()


def _is_key(leaf: object) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


class Checkpoint:
    """A folder with one file for each stage of one fit. With no folder, nothing is kept.

    ``fingerprint`` stands for the data and the settings, so that another fit's state is refused.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, fingerprint: str = "") -> None:
        self.folder = None if folder is None else Path(folder)
        self.fingerprint = fingerprint
        self._due_at: dict[str, float] = {}
        if self.folder is not None:
            self.folder.mkdir(parents=True, exist_ok=True)

    def is_due(self, stage: str) -> bool:
        return self.folder is not None and time.monotonic() >= self._due_at.get(stage, 0)

    def save(self, stage: str, state: PyTree) -> None:
        """Keep a pytree of arrays. Of several processes, only the first writes."""
        if self.folder is None or jax.process_index():
            return
        begin = time.monotonic()
        leaves = (jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(state))
        with replacing(self.folder / f"{stage}.npz") as file:
            np.savez(file, self.fingerprint, *leaves, allow_pickle=False)
        seconds = time.monotonic() - begin
        self._due_at[stage] = begin + max(_LEAST_SECONDS, seconds / _SHARE_OF_TIME)

    def load(self, stage: str, like: T) -> T | None:
        """The saved state, with the structure of ``like``; None if there is none."""
        if self.folder is None:
            return None
        path = self.folder / f"{stage}.npz"
        if not path.exists():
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
        restored = [
            jax.random.wrap_key_data(array) if _is_key(leaf) else array
            for array, leaf in zip(saved, leaves, strict=True)
        ]
        return jax.tree.unflatten(structure, restored)
