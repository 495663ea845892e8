"""Results kept on disk as they are found, so that a stopped run resumes."""

import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from mthol.inference.checkpoint import fingerprint
from mthol.tables.files.writing import write_text
from mthol.trees import T


class Store:
    """A folder with one JSON file for each result. With no folder, nothing is kept."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self.folder = None if folder is None else Path(folder)

    def get(self, name: str, depends_on: object, compute: Callable[[], T]) -> T:
        """The kept result, if it is whole and came from the same ``depends_on``; or a new one."""
        if self.folder is None:
            return compute()
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:100]
        path = self.folder / f"{stem}-{fingerprint(name, depends_on)[:12]}.json"
        try:
            return json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            self.folder.mkdir(parents=True, exist_ok=True)
        text = json.dumps(compute())
        write_text(path, text)
        return json.loads(text)


def chosen_names(names: Iterable[str], only: Sequence[str]) -> list[str]:
    """The methods whose names contain one of ``only``; all of them if it is empty."""
    names = list(names)
    for part in only:
        if not any(part.lower() in name.lower() for name in names):
            raise ValueError(f"No method is named {part!r}. Choose from: {'; '.join(names)}.")
    return [k for k in names if not only or any(part.lower() in k.lower() for part in only)]
