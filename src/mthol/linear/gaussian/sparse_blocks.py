"""Products of a sparse matrix, whose rows come in blocks, with dense square matrices.

A block that touches ``c`` columns needs only ``c²`` entries of the dense matrix. Fetching those is
quicker than a matrix product, unless the blocks touch a good share of the columns.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from mthol.arrays import Floats, Integers, batches
from mthol.linear.gaussian.factors import stacked
from mthol.linear.gaussian.resolution import CHUNK_CELLS, slices

# To fetch an entry takes about as long as this many multiplications in a matrix product.
_FETCH_COST = 100


class FullBlocks:
    """It takes the blocks as dense matrices, a few at a time."""

    def __init__(self, matrix: csr_array, height: int) -> None:
        self._matrix = matrix
        self._height = height
        self._count = matrix.shape[0] // height

    def _chunks(self) -> Iterator[tuple[slice, Floats]]:
        height, size = self._height, self._matrix.shape[1]
        for some in slices(self._count, height * size):
            rows = self._matrix[some.start * height : some.stop * height]
            yield some, rows.toarray().reshape(-1, height, size)

    def subtract_gram(self, weights: Floats, square: Floats) -> None:
        """Take each block's ``Bᵀ weights B`` from a C-ordered matrix, in place."""
        for some, blocks in self._chunks():
            square -= stacked(blocks).T @ stacked(weights[some] @ blocks)

    def around(self, square: Floats) -> Floats:
        """Each block's ``B square Bᵀ``."""
        products = np.empty((self._count, self._height, self._height))
        for some, blocks in self._chunks():
            products[some] = (stacked(blocks) @ square).reshape(blocks.shape) @ blocks.mT
        return products

    def times_columns(self, square: Floats, block: Integers, column: Integers) -> Floats:
        """``(n, height)``: for each pair, that block times that column of a symmetric matrix."""
        products = np.empty((len(block), self._height))
        for some, blocks in self._chunks():
            pairs = np.flatnonzero((block >= some.start) & (block < some.stop))
            whole = (stacked(blocks) @ square).reshape(blocks.shape)
            products[pairs] = whole[block[pairs] - some.start, :, column[pairs]]
        return products


class ThinBlocks:
    """As `FullBlocks`, by the columns that each block touches."""

    def __init__(self, matrix: csr_array, height: int) -> None:
        self._blocks = matrix.tobsr((height, 1))
        self._size = matrix.shape[1]
        self._widths = np.diff(self._blocks.indptr)
        # Blocks of about the same width are padded alike, so that the batches are few.
        self._width_class = np.ceil(4 * np.log2(1 + self._widths)).astype(np.intp)

    @property
    def num_pairs(self) -> int:
        """How many entries of a square matrix its products fetch."""
        return int((self._widths.astype(np.int64) ** 2).sum())

    def _padded(self, blocks: Integers) -> tuple[Integers, Floats]:
        """Their ``(blocks, c)`` columns, and ``(blocks, c, height)`` values."""
        widths = self._widths[blocks, None]
        is_entry = np.arange(widths.max()) < widths
        entries = (self._blocks.indptr[blocks, None] + np.arange(widths.max())) * is_entry
        columns = self._blocks.indices[entries].astype(np.intp)
        return columns, self._blocks.data[entries, :, 0] * is_entry[..., None]

    def _batches(self) -> Iterator[tuple[Integers, Integers, Floats]]:
        """Some blocks, the flat places of their pairs of columns, and their values."""
        for width_class in np.unique(self._width_class):
            blocks = np.flatnonzero(self._width_class == width_class)
            for some in slices(len(blocks), 8 * int(self._widths[blocks].max()) ** 2):
                columns, values = self._padded(blocks[some])
                yield blocks[some], self._size * columns[..., None] + columns[:, None], values

    def subtract_gram(self, weights: Floats, square: Floats) -> None:
        for blocks, places, values in self._batches():
            products = values @ weights[blocks] @ values.mT
            np.subtract.at(square.reshape(-1), places.ravel(), products.ravel())

    def around(self, square: Floats) -> Floats:
        height = self._blocks.blocksize[0]
        products = np.empty((len(self._widths), height, height))
        for blocks, places, values in self._batches():
            products[blocks] = values.mT @ square.take(places) @ values
        return products

    def times_columns(self, square: Floats, block: Integers, column: Integers) -> Floats:
        products = np.empty((len(block), self._blocks.blocksize[0]))
        for blocks, pairs in batches(block, CHUNK_CELLS // (1 + int(self._widths.max()))):
            columns, values = self._padded(blocks)
            products[pairs] = (
                square.take(self._size * column[pairs, None] + columns[:, None]) @ values
            )
        return products


def in_blocks(matrix: csr_array, height: int) -> FullBlocks | ThinBlocks:
    """Whichever form is quicker."""
    thin = ThinBlocks(matrix, height)
    rows, size = matrix.shape
    return thin if _FETCH_COST * thin.num_pairs < rows * size**2 else FullBlocks(matrix, height)
