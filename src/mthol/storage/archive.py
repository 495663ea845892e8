"""Write and read the zip file."""

import json
import os
import zipfile
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from mthol.state import State
from mthol.storage import format_1, format_2
from mthol.storage.codec import Decoder, Encoder, MissingClass, Own
from mthol.tables.files.atomic import replacing
from mthol.version import __version__

T = TypeVar("T")
FORMAT = 3
_INDEX = "model.json"
# mthol does not compress, but a file that someone zipped again should still open.
_MOST_EXPANSION = 1000
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, MemoryError, ArithmeticError),
    *(LookupError, ValueError, TypeError, AttributeError, RuntimeError, SyntaxError),
)


class Saved(NamedTuple):
    """An estimator's name and arguments, and the kind and the state of its fit."""

    estimator: str
    arguments: State
    kind: str
    state: State


def write(saved: Saved, path: str | os.PathLike[str]) -> None:
    """An earlier file is replaced only once the new one is whole."""
    with replacing(Path(path)) as file, zipfile.ZipFile(file, "w") as archive:

        def keep(array: np.ndarray) -> str:
            name = f"arrays/{len(archive.filelist)}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
            return name

        encode = Encoder(keep)
        index = {
            "mthol_format": FORMAT,
            "mthol_version": __version__,
            "estimator": saved.estimator,
            "arguments": encode.named(saved.arguments),
            "kind": saved.kind,
            "state": encode.named(saved.state),
        }
        archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(index, allow_nan=False))


class _TooNew(ValueError):
    pass


def _read(archive: zipfile.ZipFile, size: int, own: Own) -> Saved:
    if sum(member.file_size for member in archive.filelist) > _MOST_EXPANSION * size:
        raise ValueError("it unpacks to far more than its size")
    index = json.loads(archive.read(_INDEX))
    if (number := index["mthol_format"]) > FORMAT:
        raise _TooNew(
            f"This model has format {number:d}, from mthol {index['mthol_version']!r:.20}, and "
            f"mthol {__version__} reads up to format {FORMAT}. Upgrade mthol."
        )

    @cache
    def array(name: str) -> np.ndarray:
        with archive.open(name) as member:
            found = np.lib.format.read_array(member, allow_pickle=False)
            # The checksum is tested at the end of the member.
            if member.read(1):
                raise ValueError(f"{name} is longer than its array")
        return found

    decode = Decoder(array, own, format_1.RECORDS if number == 1 else ())
    name, arguments, state = (
        index["estimator"],
        *map(decode.named, (index["arguments"], index["state"])),
    )
    kind, state = format_1.upgrade(name, state) if number == 1 else (index["kind"], state)
    return Saved(name, arguments, kind, format_2.upgrade(kind, state) if number <= 2 else state)


def read(path: str | os.PathLike[str], own: Own, restore: Callable[[Saved], T]) -> T:
    """Open a file of any format, and ``restore`` it. A failure in either is named as damage."""
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return restore(_read(archive, os.fstat(file.fileno()).st_size, own))
        except (MissingClass, _TooNew) as error:
            raise ValueError(f"{path}: {error}") from None
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is damaged, or is not an mthol model ({error!r:.120}). Copy it again, "
                "or fit it again."
            ) from error
