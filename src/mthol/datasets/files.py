"""Find a data file in ``MTHOL_DATA`` or the cache, or download it, and check its hash."""

import gzip
import hashlib
import os
import zlib
from pathlib import Path

import pooch

from mthol.datasets.registry import FILES


def read(name: str) -> bytes:
    """Return the plain bytes of a registered file, such as ``"jura/prediction.dat"``."""
    url, sha256 = FILES[name]
    path = _local(name) or _download(name, url, sha256)
    content = path.read_bytes()
    try:
        if path.suffix == ".gz":
            content = gzip.decompress(content)
        intact = hashlib.sha256(content).hexdigest() == sha256
    except (OSError, EOFError, zlib.error):
        intact = False
    if not intact:
        raise ValueError(
            f"{path} is damaged or is another version: its sha256 is not {sha256}. "
            f"Replace it with {url}, or remove it to have it downloaded."
        )
    return content


def _local(name: str) -> Path | None:
    folder = os.environ.get("MTHOL_DATA")
    if not folder:
        return None
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise FileNotFoundError(
            f"MTHOL_DATA is {folder!r}, which is not a folder. Correct it, or unset it to download."
        )
    return next((path for path in (root / name, root / f"{name}.gz") if path.is_file()), None)


def _download(name: str, url: str, sha256: str) -> Path:
    target = Path(pooch.os_cache("mthol")) / name
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", fname=target.name, path=target.parent))
    except (OSError, ValueError) as error:
        raise OSError(
            f"Could not download {url}: {error}\nTo work offline, save it as {name} in a folder "
            "and set MTHOL_DATA to that folder."
        ) from error
