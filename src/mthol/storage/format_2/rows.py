"""Format 2 left out the fields of the rows that had their neutral values."""

import numpy as np

from mthol.arrays import Integers
from mthol.storage.layout import FileState


def upgraded_rows(old: FileState, position: Integers) -> FileState:
    count = len(old["task"])
    levels, size = old.get("levels"), old.get("size")
    return {
        **{key: old[key] for key in ("X", "task", "y", "weight")},
        "levels": np.zeros((count, 0), np.intp) if levels is None else levels,
        "size": np.ones(count) if size is None else size,
        "known_variance": old["row_noise"],
        "position": position,
    }
