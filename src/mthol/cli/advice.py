"""One line on an option that would suit the data better. It changes nothing."""

import numpy as np
import pandas as pd

from mthol.tables.columns import listing
from mthol.tables.files.frames import Training
from mthol.tables.pairs import only_in_pairs

# A target with no more whole values than this may be a scale of grades.
_MOST_GRADES = 7
# Counts up to this size are poorly served by normal noise.
_SMALL_COUNT = 10
# The skewness above which a target counts as skewed.
_SKEWED = 2.0
# Halfway from a lognormal's logarithm to an exponential's, which has a skewness of -1.14.
_SKEWED_LOGARITHM = -0.57


def _nears_an_end(shares: pd.Series) -> bool:
    """Whether normal noise of their spread would often leave the range from 0 to 1."""
    return bool(min(shares.mean(), 1 - shares.mean()) < 2 * shares.std())


def on_target(data: Training) -> str | None:
    """For a target that is about to be fitted as real numbers with normal noise."""
    if data.classes:
        return None
    y = pd.Series(np.ravel(data.y)).dropna()
    if y.min() < 0 or y.nunique() < 3:
        return None
    end = "--target-type real ends this warning."
    if y.min() > 0 and y.max() < 1 and _nears_an_end(y):
        return f"The target looks like proportions. Use --likelihood beta; {end}"
    if data.task:
        task = data.X[data.task].to_numpy()
    else:
        num_outputs = data.y.size // len(data.y)
        task = np.tile(np.arange(num_outputs), len(data.y))
    # Tasks on different scales make all the targets look skewed, though no task's are.
    skewed = y.skew() > _SKEWED and not y.groupby(task[y.index]).skew().median() < 0.2
    whole = (y % 1 == 0).all()
    if whole and y.nunique() <= _MOST_GRADES and y.max() <= _SMALL_COUNT:
        return (
            f"The target has only {y.nunique()} whole values, but is fitted as real numbers. For "
            f"grades use --ordered, and for counts --likelihood poisson; {end}"
        )
    if whole and (y.median() <= _SMALL_COUNT or skewed):
        return (
            "The target looks like counts, but is fitted as real numbers. Use --likelihood "
            f"negative_binomial; {end}"
        )
    if skewed and y.min() > 0 and np.log(y).skew() < y.skew() / 2:
        # A gamma's logarithm is skewed to the left, and a lognormal's is not.
        family = "gamma" if np.log(y).skew() < _SKEWED_LOGARITHM else "lognormal"
        return f"The target is positive and skewed. Use --likelihood {family}; {end}"
    return None


def on_pairs(data: Training) -> list[str]:
    """Which columns of pairs are inputs and which are not, and how to change either."""
    paired = only_in_pairs(data.groups, data.task)
    lines = []
    if inputs := [name for name in paired if name in data.inputs]:
        lines.append(
            f"Both inputs and part of a pair: {listing(inputs)}. If one holds only labels, leave "
            "it out with --drop or --inputs: its pair keeps it."
        )
    if labels := [name for name in paired if name not in data.inputs]:
        lines.append(
            f"Only labels within a pair: {listing(labels)}. If one has the same meaning "
            "throughout, make it an input with --inputs or --categories."
        )
    return lines


def on_time(data: Training) -> str | None:
    dates = [name for name in data.inputs if data.X[name].dtype.kind == "M"]
    if data.time or not dates:
        return None
    return (
        f"Column {dates[0]!r} has dates. If you will forecast, use --time {dates[0]!r}: then later "
        "rows are held out, and the model has trends and seasons."
    )
