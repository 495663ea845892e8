"""Saved models: a zip of JSON and NumPy arrays, which runs no code when it is opened."""

from mthol.storage.archive import Saved, read, write

__all__ = ["Saved", "read", "write"]
