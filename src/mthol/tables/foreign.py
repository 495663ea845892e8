"""Frames and series of other libraries as pandas' own, with their names and types."""

import narwhals.stable.v2 as nw
import pandas as pd
import pyarrow as pa


def _from_arrow(values: pa.Array | pa.ChunkedArray) -> pd.Series:
    if pa.types.is_dictionary(kind := values.type):
        # pandas takes neither unsigned codes nor a missing value among the categories.
        values = pa.chunked_array([values]) if isinstance(values, pa.Array) else values
        coded = values.unify_dictionaries().combine_chunks()
        known = pd.Categorical(found := _from_arrow(coded.dictionary), found.dropna().unique())
        codes = coded.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        taken = known.take(codes, allow_fill=True)
        return pd.Series(taken.as_ordered() if kind.ordered else taken)
    return values.to_pandas(date_as_object=False)


def _from_series(series: nw.Series) -> pd.Series:
    if series.dtype in (nw.Object, nw.Int128, nw.UInt128, nw.Unknown):
        return pd.Series(series.to_list())
    column = _from_arrow(series.to_arrow())
    if isinstance(series.dtype, nw.Enum):
        return column.cat.set_categories(series.dtype.categories, ordered=True)
    return column


def _is_arrow_dictionary(dtype: object) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype)


def eager(data: object) -> nw.DataFrame | nw.Series | None:
    """A frame or a series that is not pandas', with any query run; None for anything else."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return None
    if isinstance(data, pa.RecordBatch | pa.RecordBatchReader):
        data = pa.table(data)
    elif isinstance(data, pa.Array):
        data = pa.chunked_array([data])
    found = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(found, nw.LazyFrame):
        return found.collect()
    return found if isinstance(found, nw.DataFrame | nw.Series) else None


def to_pandas(data: object) -> pd.DataFrame | pd.Series | None:
    """Any library's frame or series, whose categoricals stay so; None for arrays and lists."""
    if isinstance(data, pd.Series):
        return data
    if isinstance(data, pd.Categorical | pd.CategoricalIndex):
        return pd.Series(data)
    if isinstance(data, pd.DataFrame):
        coded = [j for j, dtype in enumerate(data.dtypes) if _is_arrow_dictionary(dtype)]
        frame = data.copy(deep=False) if coded else data
        for j in coded:
            frame.isetitem(j, _from_arrow(pa.array(data.iloc[:, j])).array)
        return frame
    found = eager(data)
    if isinstance(found, nw.DataFrame):
        # Column by column, since Arrow would otherwise hide in the index what once was one.
        return pd.DataFrame({name: _from_series(found[name]) for name in found.columns})
    return None if found is None else _from_series(found).rename(found.name or None)
