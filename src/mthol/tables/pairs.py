"""Which columns of a pair, such as ``site:year``, are inputs as well as labels."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from pandas.api import types
from scipy.special import fdtrc

from mthol.arrays import Floats
from mthol.tables.times import holds_times

#: The columns of each grouping.
Members = Sequence[Sequence[Hashable]]
# The level of the test in `has_common_effect`.
_SIGNIFICANCE = 0.001


def _count(frame: pd.DataFrame, names: Sequence[Hashable]) -> int:
    """The number of distinct combinations of these columns."""
    return len(frame[list(names)].drop_duplicates()) if names else 1


def only_in_pairs(groups: Members, task: Hashable | None) -> list[Hashable]:
    """The columns that are in a pair, and are neither the task nor a grouping by themselves."""
    alone = [task, *(group[0] for group in groups if len(group) == 1)]
    return list(dict.fromkeys(name for group in groups for name in group if name not in alone))


def _recurs(frame: pd.DataFrame, name: Hashable, group: Sequence[Hashable]) -> bool:
    """Whether one of a column's values meets several values of the rest of its pair."""
    return name in group and _count(frame, group) > _count(frame, [name])


def default_inputs(frame: pd.DataFrame, groups: Members, task: Hashable | None) -> list[Hashable]:
    """The columns of pairs that are inputs without being named so. Text is only labels.

    Dates and fractions are. Whole numbers and categoricals are unless they look like identifiers:
    each value lies within one level of the rest of the pair, or each task within one value.
    """
    tasks = [] if task is None else [task]
    inputs = []
    for name in only_in_pairs(groups, task):
        column = frame[name].dropna()
        is_number = types.is_numeric_dtype(column)
        is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
        if types.is_float_dtype(column) and (column != column.round()).any():
            inputs.append(name)
        elif is_number or is_categorical:
            varies = _count(frame, [*tasks, name]) > _count(frame, tasks)
            if varies and any(_recurs(frame, name, group) for group in groups):
                inputs.append(name)
        elif holds_times(column):
            inputs.append(name)
    return inputs


def has_common_effect(
    frame: pd.DataFrame, y: Floats, name: Hashable, group: Sequence[Hashable]
) -> bool:
    """Whether a column's labels move the target alike wherever they recur in a pair.

    It is the F test of the levels' means, each less the mean over its partner's levels.
    """
    others = [frame[other] for other in group if other != name]
    cells = pd.DataFrame({"y": y, "label": pd.factorize(frame[name])[0]})
    cells["partner"] = pd.MultiIndex.from_arrays(others).factorize()[0]
    means = cells.groupby(["partner", "label"])["y"].mean()
    deviations = means - means.groupby("partner").transform("mean")
    effects = deviations.groupby("label").transform("mean")
    num_partners, num_labels = means.index.levshape
    between_df = num_labels - 1
    within_df = len(means) - num_partners - between_df
    between = np.sum(effects**2)
    within = np.sum((deviations - effects) ** 2)
    if min(between_df, within_df) < 1 or between == 0:
        return False
    if within == 0:
        return True
    ratio = (between / between_df) / (within / within_df)
    return bool(fdtrc(between_df, within_df, ratio) < _SIGNIFICANCE)
