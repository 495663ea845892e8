"""Sort a sum's terms by their structure, and build its block-diagonal and low-rank parts."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

from mthol.gp.covariance.terms import Own, Points, Shared, TermCovariance
from mthol.kernels import Same
from mthol.linalg.blockwise import Columns
from mthol.linalg.woodbury import BlockDiagonal

# A grouping of more levels is held by each row's level, and not as dense columns.
_MOST_DENSE_LEVELS = 64
# A term with more features is treated as one of full rank.
_MOST_FEATURES = 2048
# Blocks with more entries in all are built in batches, whose derivatives stay in the cache.
_MANY_ENTRIES, _BATCH_ENTRIES = 500_000, 65_536


class Kinds(NamedTuple):
    """A sum's terms, by their structure."""

    #: Each task's own, which are block diagonal.
    own: list[TermCovariance]
    #: Groupings of many levels.
    grouped: list[TermCovariance]
    #: Terms with few features.
    finite: list[TermCovariance]
    #: Terms with none of these structures.
    rest: list[TermCovariance]
    #: The number of features of all the ``finite`` terms.
    width: int
    #: The number of observed tasks, which come first.
    num_known: int

    @property
    def levels(self) -> list[int]:
        """The number of levels of each grouped term."""
        return [cast(int, cast(Same, term.kernel).levels) for term in self.grouped]

    def columns(self, rows: Points) -> Columns:
        """The features of the grouped and the finite terms. A new level has none."""
        X, task = rows
        empty = jnp.zeros((len(task), 0), X.dtype)
        levels, values = [empty.astype(int)], [empty]
        count = 0
        for term, size in zip(self.grouped, self.levels, strict=True):
            code = cast(Same, term.kernel).codes(X).astype(int)[:, None]
            levels.append(count + code.clip(0, size - 1))
            values.append(term.root(task) * ((code >= 0) & (code < size)))
            count += size
        features = [cast(Array, term.features(rows, self.num_known)) for term in self.finite]
        return Columns(
            jnp.hstack([empty, *features]), jnp.hstack(levels), jnp.hstack(values), count
        )


def _is_large_grouping(term: TermCovariance) -> bool:
    if not isinstance(term, Shared) or not isinstance(term.kernel, Same):
        return False
    return term.loadings.shape[1] == 1 and (term.kernel.levels or 0) > _MOST_DENSE_LEVELS


def sort_terms(
    terms: Sequence[TermCovariance], rows: Points, num_known: int, blocks: bool = True
) -> Kinds:
    """The first ``num_known`` tasks are observed. Without ``blocks``, no term counts as own."""
    kinds = Kinds(own=[], grouped=[], finite=[], rest=[], width=0, num_known=num_known)
    features_of = partial(TermCovariance.features, num_known=num_known)
    for term in terms:
        if isinstance(term, Own) and blocks:
            kinds.own.append(term)
        elif _is_large_grouping(term):
            kinds.grouped.append(term)
        else:
            features = jax.eval_shape(features_of, term, rows)
            if features is None or features.shape[1] > _MOST_FEATURES:
                kinds.rest.append(term)
            else:
                kinds.finite.append(term)
                kinds = kinds._replace(width=kinds.width + features.shape[1])
    return kinds


def blocks_of(block: Callable[[Array], Array], members: Array, noise: Array) -> BlockDiagonal:
    """``block(positions)`` and the noise, for each row of ``members``, padded past the last row."""

    def with_noise(index: Array) -> Array:
        is_row = index < len(noise)
        signal = jnp.where(jnp.outer(is_row, is_row), block(index), 0.0)
        return signal + jnp.diag(jnp.where(is_row, noise[index], 1.0))

    count, size = members.shape
    if count * size**2 <= _MANY_ENTRIES:
        return BlockDiagonal(members, jax.vmap(with_noise)(members))
    num_batches = -(-count // max(1, _BATCH_ENTRIES // size**2))
    batches = jnp.pad(members, ((0, -count % num_batches), (0, 0))).reshape(num_batches, -1, size)
    blocks = jax.lax.map(jax.checkpoint(jax.vmap(with_noise)), batches)
    return BlockDiagonal(members, blocks.reshape(-1, size, size)[:count])
