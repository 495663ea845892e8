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
_MOST_FEATURES = 2048


class Kinds(NamedTuple):
    """Block-diagonal terms; groupings of many levels; terms with ``width`` features; the rest."""

    own: list[TermCovariance]
    grouped: list[TermCovariance]
    finite: list[TermCovariance]
    rest: list[TermCovariance]
    width: int
    known: int

    @property
    def levels(self) -> list[int]:
        return [cast(int, cast(Same, term.kernel).levels) for term in self.grouped]

    def columns(self, rows: Points) -> Columns:
        """The features of the grouped and the finite terms. A new level has none."""
        none = jnp.zeros((len(rows[1]), 0), rows[0].dtype)
        level, value, count = [none.astype(int)], [none], 0
        for term, size in zip(self.grouped, self.levels, strict=True):
            code = cast(Same, term.kernel).codes(rows[0]).astype(int)[:, None]
            level.append(count + code.clip(0, size - 1))
            value.append(term.root(rows[1]) * ((code >= 0) & (code < size)))
            count += size
        dense = jnp.hstack(
            [none, *(cast(Array, term.features(rows, self.known)) for term in self.finite)]
        )
        return Columns(dense, jnp.hstack(level), jnp.hstack(value), count)


def sort_terms(
    terms: Sequence[TermCovariance], rows: Points, known: int, blocks: bool = True
) -> Kinds:
    """The first ``known`` tasks are observed. Without ``blocks``, own terms are as any other."""
    found, width = Kinds([], [], [], [], 0, known), 0
    features = partial(TermCovariance.features, known=known)
    for term in terms:
        levels = (term.kernel.levels or 0) if isinstance(term.kernel, Same) else 0
        if isinstance(term, Own) and blocks:
            found.own.append(term)
        elif (
            isinstance(term, Shared) and term.loadings.shape[1] == 1 and levels > _MOST_DENSE_LEVELS
        ):
            found.grouped.append(term)
        elif (x := jax.eval_shape(features, term, rows)) is None or x.shape[1] > _MOST_FEATURES:
            found.rest.append(term)
        else:
            found.finite.append(term)
            width += x.shape[1]
    return found._replace(width=width)


def blocks_of(block: Callable[[Array], Array], members: Array, noise: Array) -> BlockDiagonal:
    """``block(positions)`` and the noise, for each row of ``members``, padded past the last row."""

    def one(index: Array) -> Array:
        real = index < len(noise)
        inside = jnp.where(jnp.outer(real, real), block(index), 0.0)
        return inside + jnp.diag(jnp.where(real, noise[index], 1.0))

    return BlockDiagonal(members, jax.vmap(one)(members))
