"""Benchmark data for multi-task learning.

`load_digit_pairs` needs no download. The others are read from the folder named by ``MTHOL_DATA``
if they are there, and are otherwise downloaded once, from a pinned address, into the user's cache.
"""

from mthol.datasets.dataset import Dataset
from mthol.datasets.digits import load_digit_pairs
from mthol.datasets.loaders import (
    load_jura,
    load_landmine,
    load_letters,
    load_parkinsons,
    load_sarcos,
    load_school,
    load_school_split,
    load_sentiment,
    load_uci,
)

__all__ = [
    "Dataset",
    "load_digit_pairs",
    "load_jura",
    "load_landmine",
    "load_letters",
    "load_parkinsons",
    "load_sarcos",
    "load_school",
    "load_school_split",
    "load_sentiment",
    "load_uci",
]
