"""Check single columns, and turn them into numbers."""

import datetime
import difflib
from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import ArrayLike, NDArray
from pandas.api import types

from mthol.arrays import Floats, Labels
from mthol.tables.files.table import FILE_ROW
from mthol.tables.foreign import to_pandas
from mthol.tables.times import holds_times

#: What users pass: a frame or a series of any library, an array, a sparse matrix, or nested lists.
Table: TypeAlias = Any


def plain(value: object) -> object:
    """A NumPy scalar as Python's own, which reads better in a message."""
    return value.item() if isinstance(value, np.generic) else value


def listing(values: Sequence[object] | Labels, most: int = 12) -> str:
    """The first few values, for a message."""
    shown = ", ".join(str(plain(value)) for value in values[:most])
    return shown + (f" and {len(values) - most} more" if len(values) > most else "")


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}s" if count != 1 else f"{count:,} {noun}"


def row_name(index: pd.Index, row: int) -> str:
    """A row, counted from 0, with its label; or as an editor numbers it, if it is from a file."""
    label = plain(index[row])
    if index.name == FILE_ROW:
        return f"row {label}"
    return f"row {row}" if str(label) == str(row) else f"row {row} (index {label!r})"


def place(column: pd.Series, bad: ArrayLike) -> str:
    """Name the first bad row, and say how many others there are."""
    rows = np.flatnonzero(bad)
    first = row_name(column.index, rows[0])
    return f"{first} and {len(rows) - 1} more" if len(rows) > 1 else first


def not_found(what: str, name: Hashable, names: Sequence[Hashable]) -> ValueError:
    """The error for a column that is not in X."""
    spelled = {str(known).strip().lower(): plain(known) for known in names}
    close = difflib.get_close_matches(str(name).strip().lower(), spelled, 1)
    hint = f" Did you mean {spelled[close[0]]!r}?" if close else ""
    return ValueError(f"{what} {plain(name)!r} is not in X.{hint} Columns: {listing(names)}.")


def locate(what: str, name: Hashable, names: list[Hashable]) -> Hashable:
    """The column that a name, or else a position, stands for."""
    if name in names:
        return names[names.index(name)]
    if isinstance(name, Integral) and -len(names) <= int(name) < len(names):
        return names[int(name)]
    if isinstance(name, str) and names == list(range(len(names))):
        raise ValueError(
            f"{what} is {name!r}, but X has no column names. Pass a DataFrame (in a Pipeline, call "
            "set_output(transform='pandas')), or give the column's position."
        )
    raise not_found(what, name, names)


def as_frame(X: Table) -> pd.DataFrame:
    """Check that X is a table with rows and columns."""
    if scipy.sparse.issparse(X):
        raise TypeError(
            "X is sparse, and without a kernel this model needs dense input. Pass X.toarray(), or "
            "set kernel='linear'."
        )
    if (converted := to_pandas(X)) is not None:
        X = converted
    if not isinstance(X, pd.DataFrame):
        if hasattr(X, "columns") and hasattr(X, "to_numpy"):
            X = pd.DataFrame({name: X[name].to_numpy() for name in X.columns})
        else:
            array = np.array(X, dtype=object) if isinstance(X, list | tuple) else np.asarray(X)
            if array.ndim != 2:
                raise ValueError(
                    f"X must be a table with rows of equal length, but its shape is {array.shape}. "
                    "Reshape your data: X.reshape(-1, 1) makes one input a column."
                )
            X = pd.DataFrame(unmasked(X) if np.ma.isMaskedArray(X) else array, copy=False)
    for size, unit in zip(X.shape, ("sample", "feature"), strict=True):
        if not size:
            raise ValueError(
                f"X has 0 {unit}(s) (shape={X.shape}) while a minimum of 1 is required."
            )
    if X.columns.has_duplicates:
        repeated = X.columns[X.columns.duplicated()].unique()
        raise ValueError(f"X has more than one column named {listing(repeated)}. Rename them.")
    return X


def as_sparse(X: Table) -> scipy.sparse.csr_array:
    """Check a sparse X, and give it as CSR with floats."""
    if X.ndim != 2 or not all(X.shape) or X.dtype.kind == "c":
        raise ValueError(
            f"X must be a real table with rows and columns, but is {X.dtype} {X.shape}."
        )
    X = scipy.sparse.csr_array(X, dtype=float)
    bad = np.flatnonzero(~np.isfinite(X.data))
    if len(bad):
        raise ValueError(
            f"Column {X.indices[bad[0]]} of X has NaN or infinity in row "
            f"{np.searchsorted(X.indptr, bad[0], 'right') - 1}. Replace it, or leave the row out."
        )
    return X


def unmasked(array: np.ma.MaskedArray) -> Labels:
    """A masked array with NaN in the masked places."""
    return np.where(np.ma.getmaskarray(array), np.nan, array.data.astype(object))


def numbers(column: pd.Series, where: str, *, allow_missing: bool = False) -> Floats:
    """A column as finite floats. ``where`` names it in errors."""
    if types.is_complex_dtype(column):
        raise ValueError(f"Complex data not supported: {where} is complex. Split it into two.")
    if holds_times(column):
        raise ValueError(
            f"{where} holds dates or durations. Convert it to a number, such as days since a start."
        )
    if not types.is_numeric_dtype(column):
        parsed = pd.to_numeric(column.astype(object), errors="coerce")
        if (bad := parsed.isna() & column.notna()).any():
            raise ValueError(
                f"{where} must hold numbers, but has {column[bad].iloc[0]!r} in "
                f"{place(column, bad)}. Correct it, or leave those rows out."
            )
        column = parsed
    values = column.to_numpy(float, na_value=np.nan)
    bad = np.isinf(values) if allow_missing else ~np.isfinite(values)
    if bad.any():
        what = "NaN (a missing value)" if np.isnan(values[bad][0]) else "infinity"
        raise ValueError(
            f"{where} has {what} in {place(column, bad)}. Replace it, or leave those rows out."
        )
    return values


def labels(column: pd.Series, where: str) -> pd.Series:
    """Check that every row of a column of labels has one."""
    missing = column.isna()
    if types.is_float_dtype(column):
        missing |= np.isinf(column.to_numpy(float, na_value=np.nan))
    if missing.any():
        raise ValueError(
            f"{where} has no label (NaN or infinity) in {place(column, missing)}. Give it one, "
            "such as 'unknown', or leave those rows out."
        )
    return column


def distinct(column: pd.Series) -> Labels:
    """The distinct labels, in order."""
    values = np.asarray(column.unique())
    try:
        return np.sort(values)
    except TypeError:
        return values[np.argsort([str(value) for value in values], kind="stable")]


def own_order(column: pd.Series) -> Labels:
    """The `distinct` labels; or those of a categorical that are used, in its order."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return distinct(column)
    return np.asarray(column.unique().sort_values())


def _spelling(label: object) -> str:
    return str(plain(label)).strip().removesuffix(".0")


def _comparable(label: Hashable) -> Hashable:
    """A day is the same label whether a library gives it as a date or as its midnight."""
    return pd.Timestamp(label) if type(label) is datetime.date else label


def positions(column: pd.Series, known: Labels, where: str) -> NDArray[np.intp]:
    """Each label's position in ``known``, or a negative number of its own if it is new."""
    codes, present = pd.factorize(column)
    present = list(map(_comparable, present))
    lookup = {_comparable(label): i for i, label in enumerate(pd.Series(known))}
    spelled = {_spelling(label): plain(label) for label in known}
    for label in present:
        twin = None if label in lookup else spelled.get(_spelling(label))
        if twin is not None and isinstance(twin, str) != isinstance(label, str):
            raise ValueError(
                f"{where} has {plain(label)!r} where the training data had {twin!r}. "
                "Give the column the same type in both."
            )
    position_of_code = [lookup.get(label, -1 - code) for code, label in enumerate(present)]
    return np.array(position_of_code, np.intp)[codes]


def with_new_labels(known: Labels, column: pd.Series, where: str) -> Labels:
    """The ``known`` labels, and after them the column's other ones in order."""
    is_new = positions(column, known, where) < 0
    if not is_new.any():
        return known
    return pd.concat([pd.Series(known), pd.Series(distinct(column[is_new]))]).to_numpy()
