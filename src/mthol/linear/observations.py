"""Observations for the linear model, each kind with its own likelihood.

Every class is a pytree, so a compiled model takes new data of the same shape without compiling
again. A row's weight counts copies of it: 2 is the row twice, and 0 leaves it out.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.typing import ArrayLike

from mthol.approximate.latent import Targets
from mthol.arrays import Floats, Integers, batches
from mthol.likelihoods import Likelihood
from mthol.rows import Rows


def _check_tasks(task: np.ndarray, num_tasks: int) -> None:
    if task.dtype.kind not in "iu" or ((task < 0) | (task >= num_tasks)).any():
        raise ValueError(
            f"task must hold integers from 0 to {num_tasks - 1}. To number other labels, use "
            "np.unique(labels, return_inverse=True)."
        )


class Effects(NamedTuple):
    """What the likelihood depends on. Several latent functions are a last axis."""

    #: ``(p, m)``.
    coef: Array
    intercept: Array
    #: Those of any further groupings, as in `LevelLayout`.
    level_effects: Array | None
    #: Each task's standard deviation, if the likelihood has any.
    noise: Array | None

    @classmethod
    def stacked(cls, by_function: list[Self]) -> Self:
        return jax.tree.map(lambda *parts: jnp.stack(parts, -1), *by_function)


class FamilyRows(NamedTuple):
    """Targets of any likelihood, which sees ``origin + f``. Its open parameters become sites."""

    rows: Rows
    likelihood: Likelihood
    origin: Floats
    #: If there are further groupings, the rows' `LevelLayout.entries`.
    level_entries: tuple[Integers, Floats] | None = None

    @property
    def num_inputs(self) -> int:
        return self.rows.X.shape[1]

    @property
    def has_noise(self) -> bool:
        return self.likelihood.has_noise

    def observe(
        self, coef: Array, intercept: Array, level_effects: Array | None, noise: Array | None
    ) -> None:
        """Add the factor ``y``, given the `Effects`."""
        sites = {k: numpyro.deterministic(k, x) for k, x in self.likelihood.sample().items()}
        f = self.latent_values(Effects(coef, intercept, level_effects, noise))
        targets = Targets.of(self.rows, self.likelihood.at(sites), self.origin, noise)
        numpyro.factor("y", targets.log_likelihood(f))

    def latent_values(self, effects: Effects) -> Array:
        """Each row's ``f``."""
        rows, (coef, intercept, level_effects, _) = self.rows, effects
        by_function = (..., None) if self.likelihood.shape else ...
        f = (rows.X[by_function] * coef.swapaxes(0, 1)[rows.task]).sum(1) + intercept[rows.task]
        if self.level_entries is not None and level_effects is not None:
            places, values = self.level_entries
            f += (values[by_function] * level_effects[places]).sum(1)
        return f


def weighted_blocks(
    X: Floats, task: Integers, y: Floats, weight: Floats
) -> Iterator[tuple[Integers, Integers, Floats]]:
    """`batches`, each with its rows of ``[X, 1, y]`` times the roots of their weights."""
    for tasks, rows in batches(task):
        block = np.dstack([X[rows], np.ones(rows.shape), y[rows]])
        yield tasks, rows, block * np.sqrt(weight[rows])[..., None]


class GaussianStatistics(NamedTuple):
    """Sufficient statistics of real targets: the likelihood's cost does not grow with the rows.

    ``root[i]`` is a square root of task ``i``'s cross-products of ``[X, 1, y]``. Unlike the
    cross-products themselves, it gives residual sums of squares without cancellation.
    """

    root: Floats
    count: Floats  # type: ignore[assignment]  # A public field, which hides tuple.count.

    @property
    def has_noise(self) -> bool:
        return True

    @property
    def num_inputs(self) -> int:
        return self.root.shape[-1] - 2

    @classmethod
    def from_rows(
        cls,
        X: ArrayLike,
        task: ArrayLike,
        y: ArrayLike,
        num_tasks: int,
        weight: ArrayLike | None = None,
    ) -> "GaussianStatistics":
        """Summarise concrete (not traced) rows."""
        X, task, y = np.asarray(X), np.asarray(task), np.asarray(y)
        weight = np.ones(len(y)) if weight is None else np.asarray(weight)
        _check_tasks(task, num_tasks)
        width = X.shape[1] + 2
        height = min(width, np.bincount(task, minlength=1).max())
        root = np.zeros((num_tasks, height, width))
        for tasks, rows, block in weighted_blocks(X, task, y, weight):
            tall = rows.shape[1] > width
            root[tasks, : rows.shape[1]] = np.linalg.qr(block, mode="r") if tall else block
        if not np.isfinite(root).all():
            raise ValueError(
                "X, y or weight has NaN or infinity, or a weight is negative, in task "
                f"{np.argwhere(~np.isfinite(root))[0, 0]}. Correct it, or leave those rows out."
            )
        return cls(root, np.bincount(task, weight, num_tasks).astype(float))

    def observe(
        self,
        coef: Array,
        intercept: Array,
        level_effects: Array | None = None,
        noise: Array | None = None,
    ) -> None:
        """Add the log likelihood of all the rows as the factor ``y``."""
        assert level_effects is None
        assert noise is not None
        augmented = jnp.column_stack([coef.T, intercept, -jnp.ones_like(intercept)])
        residual = jnp.einsum("mrp,mp->mr", self.root, augmented, precision="highest")
        squares = jnp.square(residual).sum(-1) / noise**2
        numpyro.factor("y", -(squares + self.count * jnp.log(2 * np.pi * noise**2)).sum() / 2)


Observations = FamilyRows | GaussianStatistics
