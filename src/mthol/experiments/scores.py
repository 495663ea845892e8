"""The figures by which predictions of test rows are judged."""

from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import roc_auc_score

from mthol.datasets import Dataset

LABELS = {
    "nmse": "nMSE",
    "nmse_per_task": "mean nMSE of the tasks",
    "error": "error rate",
    "auc": "mean AUC of the tasks",
}


class Score(NamedTuple):
    overall: float
    #: Each task's figure; NaN for a task whose test targets are all the same.
    tasks: dict[str, float]


def score(metric: str, model: BaseEstimator, test: Dataset) -> Score:
    """Judge a fitted model by one of `LABELS`. Lower is better, except for ``"auc"``."""
    y = np.asarray(test.y)
    predictions = model.predict_proba(test.X)[:, 1] if metric == "auc" else model.predict(test.X)
    predictions = np.reshape(predictions, y.shape)

    def on(rows: np.ndarray | slice) -> float:
        if metric == "error":
            return float(np.mean(predictions[rows] != y[rows]))
        if (y[rows] == y[rows][0]).all():
            return np.nan
        if metric == "auc":
            return float(roc_auc_score(y[rows], predictions[rows]))
        return float(np.mean((predictions[rows] - y[rows]) ** 2) / np.var(y[rows]))

    groups = test.y.groupby(test.task).indices
    tasks = {str(task): on(rows) for task, rows in groups.items()}
    overall = on(slice(None)) if metric in ("nmse", "error") else np.mean(list(tasks.values()))
    if not np.isfinite(overall):
        raise ValueError(
            f"The {LABELS[metric]} is not defined: a prediction is not finite, or the test targets "
            "of a task are all the same. Choose another metric, or leave more rows for testing."
        )
    return Score(float(overall), tasks)
