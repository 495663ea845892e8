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

TrainTest = tuple[Dataset, Dataset]

_school = cache(datasets.load_school)
_sentiment = cache(datasets.load_sentiment)


def weigh_tokens(split: TrainTest) -> TrainTest:
    """TF-IDF of the tokens that occur in at least two training rows."""
    train, test = split
    # Column 0 holds the task.
    kept = 1 + np.flatnonzero((train.X[:, 1:] > 0).sum(0) >= 2)
    tf_idf = TfidfTransformer(sublinear_tf=True).fit(train.X[:, kept])

    def weighed(part: Dataset) -> Dataset:
        columns = [part.X[:, :1], tf_idf.transform(part.X[:, kept])]
        return replace(part, X=scipy.sparse.hstack(columns, "csr"))

    return weighed(train), weighed(test)


class Protocol(NamedTuple):
    """How a data set is split and scored."""

    #: It gives the rows, from a seed.
    load: Callable[[int], Dataset]
    #: The share of its rows that each task trains on.
    share: float
    metric: str
    #: Whether that share is taken within each class.
    stratify: bool = False
    #: What is done to each split, such as a weighting that is learned from its training rows.
    prepare: Callable[[TrainTest], TrainTest] | None = None

    @property
    def binary(self) -> bool:
        return self.metric in ("error", "auc")

    def split(self, seed: int) -> TrainTest:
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
