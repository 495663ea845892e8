"""The splits and the figures by which accuracy is measured. Lower is better, except for AUC."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from mthol import datasets
from mthol.datasets import Dataset


def nmse(model: Any, test: Dataset) -> float:
    return float(np.mean((model.predict(test.X) - test.y) ** 2) / np.var(test.y))


def nmse_per_task(model: Any, test: Dataset) -> float:
    return float(np.mean([nmse(model, test.take(test.task == t)) for t in np.unique(test.task)]))


def error_rate(model: Any, test: Dataset) -> float:
    return float(np.mean(model.predict(test.X) != test.y))


def auc_per_task(model: Any, test: Dataset) -> float:
    odds = model.predict_proba(test.X)[:, 1]
    groups = (test.task == t for t in np.unique(test.task))
    return float(np.mean([roc_auc_score(test.y[rows], odds[rows]) for rows in groups]))


def covered(model: Any, test: Dataset) -> float:
    """The share of test targets inside their 90% intervals."""
    lower, upper = model.predict_interval(test.X, level=0.9)
    return float(np.mean((lower <= test.y) & (test.y <= upper)))


def full_rank_columns(data: Dataset) -> list[str]:
    """The inputs that are not a combination of a constant and the inputs before them."""
    X, kept = data.X.drop(columns=data.task_column), []
    for name in X:
        if np.linalg.matrix_rank(X[[*kept, name]].assign(constant=1.0)) == len(kept) + 2:
            kept.append(name)
    return kept


@dataclass(frozen=True)
class Setting:
    load: Callable[[int], Dataset]
    share: float
    figure: Callable[[Any, Dataset], float]
    binary: bool = False
    stratify: bool = False

    def split(self, seed: int) -> tuple[Dataset, Dataset]:
        return self.load(seed).split(self.share, random_state=seed, stratify=self.stratify)


SETTINGS = {
    "school-10": Setting(lambda _: datasets.load_school(), 0.1, nmse),
    "school-20": Setting(lambda _: datasets.load_school(), 0.2, nmse),
    "parkinsons": Setting(lambda _: datasets.load_parkinsons(), 0.2, nmse),
    "sarcos": Setting(
        lambda seed: datasets.load_sarcos(num_rows=2000, random_state=seed), 0.1, nmse_per_task
    ),
    "landmine": Setting(lambda _: datasets.load_landmine(), 0.2, auc_per_task, True, True),
    "letters": Setting(
        lambda seed: datasets.load_letters(random_state=seed), 0.1, error_rate, True
    ),
}
