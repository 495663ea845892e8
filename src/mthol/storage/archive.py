"""Write and read the zip file."""

import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mthol.fitted.fit import Fit
from mthol.storage import format_1, format_2
from mthol.storage.codec import Decoder, Encoder, MissingClass, UsersClasses
from mthol.storage.format_3 import FITS
from mthol.storage.layout import FileState
from mthol.tables.files.atomic import replacing
from mthol.trees import T
from mthol.version import __version__

FORMAT = 3
_INDEX = "model.json"
# mthol does not compress, but a file that someone zipped again should still open.
_MOST_EXPANSION = 1000
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, MemoryError, ArithmeticError),
    *(LookupError, ValueError, TypeError, AttributeError, RuntimeError, SyntaxError),
)


class Saved(NamedTuple):
    #: The name of its class.
    estimator: str
    arguments: FileState
    fit: Fit


def write(saved: Saved, path: str | os.PathLike[str]) -> None:
    """An earlier file is replaced only once the new one is whole."""
    [kind] = [name for name, layout in FITS.items() if layout.kind is type(saved.fit)]
    with replacing(Path(path)) as file, zipfile.ZipFile(file, "w") as archive:

        def keep(array: np.ndarray, place: str) -> str:
            plain_place = re.sub(r"[^\w.]", "_", place, flags=re.ASCII)[:100]
            name = f"arrays/{len(archive.filelist)}-{plain_place}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
            return name

        encode = Encoder(keep)
        index = {
            "mthol_format": FORMAT,
            "mthol_version": __version__,
            "estimator": saved.estimator,
            "arguments": encode.named(saved.arguments, "arguments"),
            "kind": kind,
            "state": encode.named(FITS[kind].write(saved.fit) or {}, "state"),
        }
        archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(index, allow_nan=False))


class _TooNew(ValueError):
    pass


def _read(archive: zipfile.ZipFile, size: int, users_classes: UsersClasses) -> Saved:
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
            values = np.lib.format.read_array(member, allow_pickle=False)
            # The checksum is tested at the end of the member.
            if member.read(1):
                raise ValueError(f"{name} is longer than its array")
        return values

    decode = Decoder(
        array,
        users_classes,
        records={1: format_1.RECORDS, 2: format_2.RECORDS}.get(number, ()),
        renamed=format_2.RENAMED if number <= 2 else {},
    )
    name = index["estimator"]
    arguments = decode.named(index["arguments"])
    state = decode.named(index["state"])
    kind, state = format_1.upgrade(name, state) if number == 1 else (index["kind"], state)
    if number <= 2:
        state = format_2.upgrade(kind, state)
    return Saved(name, arguments, FITS[kind].read(state))


def read(
    path: str | os.PathLike[str], users_classes: UsersClasses, restore: Callable[[Saved], T]
) -> T:
    """Open a file of any format, and ``restore`` it. A failure in either is named as damage."""
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return restore(_read(archive, os.fstat(file.fileno()).st_size, users_classes))
        except (MissingClass, _TooNew) as error:
            raise ValueError(f"{path}: {error}") from None
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is damaged, or is not an mthol model ({error!r:.120}). Copy it again, "
                "or fit it again."
            ) from error
