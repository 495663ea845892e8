"""Write and read the zip file."""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mthol import __version__
from mthol.estimators import settings
from mthol.kernels import Kernel
from mthol.storage.codec import Decoder, Encoder, MissingKernel
from mthol.storage.records import ESTIMATORS, FORMAT, MIGRATIONS
from mthol.tables.files.atomic import replacing

_INDEX = "model.json"
# mthol does not compress, but a file that someone zipped again should still open.
_MOST_EXPANSION = 1000
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, MemoryError, ArithmeticError),
    *(LookupError, ValueError, TypeError, AttributeError, RuntimeError, SyntaxError),
)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator. An earlier file is replaced only once the new one is whole."""
    check_is_fitted(model)
    names = [name for name, kind in ESTIMATORS.items() if type(model) is kind]
    if not names:
        raise TypeError(
            f"{type(model).__name__} is a subclass, whose code a saved model cannot hold. "
            "Fit one of mthol's own estimators to save it."
        )
    arguments = model.get_params(deep=False)
    state = {k: v for k, v in vars(model).items() if k not in arguments and _is_state(k)}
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
            "estimator": names[0],
            "arguments": encode.named(arguments),
            "state": encode.named(state),
        }
        archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(index, allow_nan=False))


def _is_state(name: str) -> bool:
    return "_" in (name[0], name[-1]) and not name.startswith(("__", "_sklearn", "_metadata"))


class _TooNew(ValueError):
    pass


def _read(archive: zipfile.ZipFile, size: int, kernels: Mapping[str, type]) -> Any:
    if sum(member.file_size for member in archive.filelist) > _MOST_EXPANSION * size:
        raise ValueError("it unpacks to far more than its size")
    index = json.loads(archive.read(_INDEX))
    if (number := index["mthol_format"]) > FORMAT:
        raise _TooNew(
            f"This model has format {number:d}, from mthol {index['mthol_version']!r:.20}, and "
            f"mthol {__version__} reads up to format {FORMAT}. Upgrade mthol."
        )
    for earlier in range(number, FORMAT):
        index = MIGRATIONS[earlier](index)

    @cache
    def array(name: str) -> np.ndarray:
        with archive.open(name) as member:
            found = np.lib.format.read_array(member, allow_pickle=False)
            # The checksum is tested at the end of the member.
            if member.read(1):
                raise ValueError(f"{name} is longer than its array")
        return found

    decode = Decoder(array, kernels)
    model = ESTIMATORS[index["estimator"]](**decode.named(index["arguments"]))
    state = decode.named(index["state"])
    if stray := [name for name in state if not _is_state(name) or hasattr(model, name)]:
        raise ValueError(f"it has the unknown part {stray[0]!r}")
    vars(model).update(state)
    if missing := [name for name in model._required_state() if name not in state]:
        raise ValueError(f"it lacks {missing[0]}")
    return model


def load(path: str | os.PathLike[str], *, kernels: Mapping[str, type] | None = None) -> Any:
    """Open a model that was written by ``save``. No code in the file is run.

    Parameters
    ----------
    path : path of a file
    kernels : dict of name to class, optional
        Your own `Kernel` classes that the model uses, such as ``{"Daily": Daily}``.
    """
    kernels = {} if kernels is None else kernels
    if not isinstance(kernels, Mapping) or not all(
        isinstance(kind, type) and issubclass(kind, Kernel) for kind in kernels.values()
    ):
        raise TypeError("kernels must be a dict of Kernel classes, such as {'Daily': Daily}.")
    with Path(path).open("rb") as file, settings.numerics(0):
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive, os.fstat(file.fileno()).st_size, kernels)
        except (MissingKernel, _TooNew) as error:
            raise ValueError(f"{path}: {error}") from None
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is damaged, or is not an mthol model ({error!r:.120}). Copy it again, "
                "or fit it again."
            ) from error
