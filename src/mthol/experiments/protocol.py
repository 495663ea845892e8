"""The rows, the splits and the figure for each published data set."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.sparse
from sklearn.feature_extraction.text import TfidfTransformer

from mthol import datasets
from mthol.datasets import Dataset

Split = tuple[Dataset, Dataset]

_school, _sentiment = cache(datasets.load_school), cache(datasets.load_sentiment)


def weigh_tokens(split: Split) -> Split:
    """TF-IDF of the tokens that occur in at least two training rows."""
    counts = split[0].X
    kept = 1 + np.flatnonzero((counts[:, 1:] > 0).sum(0) >= 2)
    weights = TfidfTransformer(sublinear_tf=True).fit(counts[:, kept])
    train, test = (
        replace(d, X=scipy.sparse.hstack([d.X[:, :1], weights.transform(d.X[:, kept])], "csr"))
        for d in split
    )
    return train, test


class Protocol(NamedTuple):
    """``load(seed)`` gives the rows, of which each task trains on ``share``."""

    load: Callable[[int], Dataset]
    share: float
    metric: str
    stratify: bool = False
    prepare: Callable[[Split], Split] | None = None

    @property
    def binary(self) -> bool:
        return self.metric in ("error", "auc")

    def split(self, seed: int) -> Split:
        parts = self.load(seed).split(self.share, random_state=seed, stratify=self.stratify)
        return parts if self.prepare is None else self.prepare(parts)


PROTOCOLS = {
    "school": Protocol(lambda _: _school(), 0.2, "nmse"),
    "parkinsons": Protocol(lambda _: datasets.load_parkinsons(), 0.2, "nmse"),
    "sarcos": Protocol(
        lambda seed: datasets.load_sarcos(num_rows=2000, random_state=seed), 0.1, "nmse_per_task"
    ),
    "landmine": Protocol(lambda _: datasets.load_landmine(), 0.2, "auc", stratify=True),
    "letters": Protocol(lambda seed: datasets.load_letters(random_state=seed), 0.1, "error"),
    "sentiment": Protocol(lambda _: _sentiment(), 0.1, "error", prepare=weigh_tokens),
}
