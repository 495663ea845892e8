"""Frames and series of other libraries as pandas' own, with their names and types."""

import narwhals.stable.v2 as nw
import pandas as pd
import pyarrow as pa


def _from_arrow(values: pa.Array | pa.ChunkedArray) -> pd.Series:
    if not pa.types.is_dictionary(values.type):
        return values.to_pandas(date_as_object=False)
    # pandas takes neither unsigned codes nor a missing value among the categories.
    chunked = pa.chunked_array([values]) if isinstance(values, pa.Array) else values
    coded = chunked.unify_dictionaries().combine_chunks()
    dictionary = _from_arrow(coded.dictionary)
    # Unless a dictionary is ordered, its order is only that in which the rows came.
    order = dictionary.dropna().unique() if values.type.ordered else None
    categories = pd.Categorical(dictionary, order)
    codes = coded.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    labels = categories.take(codes, allow_fill=True)
    return pd.Series(labels.as_ordered() if values.type.ordered else labels)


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
    wrapped = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        return wrapped.collect()
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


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
    wrapped = eager(data)
    if isinstance(wrapped, nw.DataFrame):
        # Column by column, since Arrow would otherwise hide in the index what once was one.
        return pd.DataFrame({name: _from_series(wrapped[name]) for name in wrapped.columns})
    return None if wrapped is None else _from_series(wrapped).rename(wrapped.name or None)
