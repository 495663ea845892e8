"""The container that every loader returns."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse

from mthol.arrays import Integers, Labels, Mask


@dataclass(frozen=True)
class Dataset:
    """A long table, with one observation a row.

    Attributes
    ----------
    X : DataFrame or sparse array
        The inputs and the task column.
    y : Series
        The target.
    task_column : str, int or None
        Where the task is in ``X``; None for a single task.
    credit : str
        Whose data this is.
    """

    X: pd.DataFrame | scipy.sparse.csr_array
    y: pd.Series
    task_column: str | int | None
    credit: str

    @property
    def task(self) -> Labels:
        """The task of each row."""
        if self.task_column is None:
            return np.zeros(len(self.y), int)
        if isinstance(self.X, pd.DataFrame):
            return self.X[self.task_column].to_numpy()
        return self.X[:, [self.task_column]].toarray().ravel().astype(int)

    def take(self, rows: Integers | Mask) -> Self:
        """Keep the given rows, as positions or as a mask."""
        X = self.X.iloc[rows] if isinstance(self.X, pd.DataFrame) else self.X[rows]
        return replace(self, X=X, y=self.y.iloc[rows])

    def split(
        self, train_share: float, *, random_state: int = 0, stratify: bool = False
    ) -> tuple[Self, Self]:
        """Give each task its own random share of its rows (at least 2) to train on.

        Parameters
        ----------
        train_share : float
            Between 0 and 1.
        random_state : int, default 0
        stratify : bool, default False
            Take the share within each class of each task.

        Returns
        -------
        train, test : Dataset
        """
        if not 0 < train_share < 1:
            raise ValueError(f"train_share must be between 0 and 1, not {train_share!r}.")
        rng = np.random.default_rng(random_state)
        keys = [self.task, self.y.to_numpy()] if stratify else self.task
        train = np.zeros(len(self.y), bool)
        for rows in self.y.groupby(keys).indices.values():
            num_train = max(2, round(train_share * len(rows)))
            train[rng.permutation(rows)[:num_train]] = True
        return self.take(train), self.take(~train)
