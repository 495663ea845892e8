"""The columns of a Parquet file, with what its writer recorded of categories and of the index."""

import io
from collections.abc import Callable, Iterator
from typing import NamedTuple

# It registers pandas' periods and intervals with Arrow, which otherwise reads their bare storage.
import pandas.core.arrays.arrow.extension_types  # noqa: F401
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mthol.tables.files.grids import require_size

# Bytes for each value. Text also has its characters, which the metadata do not count.
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 4, "INT96": 12}
_BATCH_BYTES = 1 << 26


class Column(NamedTuple):
    name: str
    values: pa.ChunkedArray
    categorical: bool = False
    #: The categories of an ordered categorical. Parquet stores that order only for text, so for
    #: any other labels it is empty.
    order: pa.Array | None = None


class _EncodedChunk(NamedTuple):
    """One row group's part of a column of text, which may unpack to far more than is stored."""

    group: int
    path: str
    #: Whether each value is stored as what it adds to a prefix of the one before.
    has_prefixes: bool
    stored_bytes: int


def _characters(array: pa.Array) -> int:
    """The bytes of an array's text, counted without expanding a dictionary."""
    if isinstance(array, pa.ExtensionArray):
        return _characters(array.storage)
    if isinstance(array, pa.DictionaryArray):
        lengths = pc.binary_length(array.dictionary).take(array.indices)
        return pc.sum(lengths).as_py() or 0
    if isinstance(array, pa.StructArray):
        return sum(map(_characters, array.flatten()))
    return _characters(array.values) if pa.types.is_nested(array.type) else array.nbytes


def _sizes(content: bytes, metadata: pq.FileMetaData) -> Iterator[int]:
    """The parts of the unpacked size: all that the metadata tell, and then the encoded text."""
    encoded = []
    for group in range(metadata.num_row_groups):
        for j in range(metadata.num_columns):
            chunk = metadata.row_group(group).column(j)
            kind = metadata.schema.column(j)
            width = kind.length or _WIDTHS.get(kind.physical_type, 8)
            stored_bytes = chunk.total_uncompressed_size
            has_prefixes = "DELTA_BYTE_ARRAY" in chunk.encodings
            if kind.physical_type == "BYTE_ARRAY" and (has_prefixes or chunk.has_dictionary_page):
                encoded.append(_EncodedChunk(group, kind.path, has_prefixes, stored_bytes))
            yield max(chunk.num_values * width, stored_bytes)
    with_prefixes = {chunk.path for chunk in encoded if chunk.has_prefixes}
    dictionaries = {chunk.path for chunk in encoded} - with_prefixes
    file = pq.ParquetFile(
        io.BytesIO(content), metadata=metadata, read_dictionary=list(dictionaries)
    )
    for chunk in encoded:
        # No value is longer than its chunk, which bounds a batch that has to be expanded.
        is_dictionary = chunk.path in dictionaries
        rows = 1 << 20 if is_dictionary else max(16, _BATCH_BYTES // chunk.stored_bytes)
        # The characters are counted in place of the stored bytes.
        yield -chunk.stored_bytes
        for batch in file.iter_batches(rows, [chunk.group], [chunk.path]):
            yield sum(map(_characters, batch.columns))


def _columns(table: pa.Table) -> Iterator[Column]:
    notes = table.schema.pandas_metadata or {}
    for index in notes.get("index_columns", ()):
        # pandas keeps a range as its ends alone.
        if isinstance(index, dict) and index["name"] not in (None, *table.column_names):
            numbers = range(index["start"], index["stop"], index["step"])
            if len(numbers) == len(table):
                yield Column(str(index["name"]), pa.chunked_array([numbers], pa.int64()))
    # Categories that are not text come back as plain values, so only pandas' note marks them.
    is_ordered = {
        column["field_name"]: column["metadata"]["ordered"]
        for column in notes.get("columns", ())
        if column["pandas_type"] == "categorical"
    }
    for name, values in zip(table.column_names, table.columns, strict=True):
        coded = pa.types.is_dictionary(values.type)
        order = pa.array([], pa.string()) if is_ordered.get(name) else None
        if coded and values.type.ordered and len(values):
            order = values.unify_dictionaries().chunk(0).dictionary
        shown = "" if name.startswith("__index_level_") else name
        yield Column(shown, values, coded or name in is_ordered, order)


def parquet_columns(content: bytes, require_shape: Callable[[int, int], None]) -> list[Column]:
    """Read a file, unless it would unpack to more than the limits."""
    try:
        # In nanoseconds, an INT96 date outside 1677 to 2262 would wrap round.
        file = pq.ParquetFile(io.BytesIO(content), coerce_int96_timestamp_unit="us")
        require_shape(file.metadata.num_rows, file.metadata.num_columns)
        size = 0
        for part in _sizes(content, file.metadata):
            size += part
            require_size(size)
        return list(_columns(file.read()))
    except (pa.ArrowException, OSError, KeyError) as error:
        raise ValueError(
            f"It is not a readable Parquet file ({error!s:.80}). Write it again."
        ) from error
