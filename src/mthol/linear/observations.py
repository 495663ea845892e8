"""Observations for the linear model, each kind with its own likelihood.

Every class is a pytree, so a compiled model takes new data of the same shape without compiling
again. A row's weight counts copies of it: 2 is the row twice, and 0 leaves it out.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from mthol.approximate.latent import Targets
from mthol.arrays import Floats, Integers, batches
from mthol.likelihoods import Likelihood


def _check_tasks(task: ArrayLike, num_tasks: int) -> None:
    # JAX clamps an index that is out of range, which would silently merge two tasks.
    if not isinstance(task, jax.core.Tracer):
        task = np.asarray(task)
        if task.dtype.kind not in "iu" or ((task < 0) | (task >= num_tasks)).any():
            raise ValueError(
                f"task must hold integers from 0 to {num_tasks - 1}. To number other labels, use "
                "np.unique(labels, return_inverse=True)."
            )


def _row_means(X: ArrayLike, task: ArrayLike, coef: Array, intercept: Array) -> Array:
    _check_tasks(task, len(intercept))
    return jnp.sum(X * jnp.asarray(coef).T[task], axis=-1) + jnp.asarray(intercept)[task]


def _observe(
    distribution: dist.Distribution, y: ArrayLike | None, weight: ArrayLike | None
) -> None:
    with numpyro.plate("row", distribution.batch_shape[0]):
        if weight is None:
            numpyro.sample("y", distribution, obs=y)
            return
        kept = jnp.greater(weight, 0)
        with numpyro.handlers.scale(scale=jnp.where(kept, weight, 1.0)):
            numpyro.sample("y", distribution.mask(kept), obs=y)


class GaussianRows(NamedTuple):
    """Real targets, one a row. Leave ``y`` as None to draw them.

    ``X`` is ``(n, p)``; ``task`` holds integers from 0; ``row_noise`` adds known variances.
    """

    X: ArrayLike
    task: ArrayLike
    y: ArrayLike | None = None
    weight: ArrayLike | None = None
    row_noise: ArrayLike | None = None

    @property
    def has_noise(self) -> bool:
        return True

    @property
    def num_inputs(self) -> int:
        return jnp.shape(self.X)[1]

    def observe(self, coef: Array, intercept: Array, noise: Array) -> None:
        """Add the site ``y``, given ``(p, m)`` coefficients and ``(m,)`` intercepts and noise."""
        mean = _row_means(self.X, self.task, coef, intercept)
        scale = noise[self.task]
        if self.row_noise is not None:
            scale = jnp.sqrt(scale**2 + self.row_noise)
        _observe(dist.Normal(mean, scale), self.y, self.weight)


class BernoulliRows(NamedTuple):
    """Targets of 0 and 1 with a logistic link; otherwise as `GaussianRows`."""

    X: ArrayLike
    task: ArrayLike
    y: ArrayLike | None = None
    weight: ArrayLike | None = None

    @property
    def has_noise(self) -> bool:
        return False

    @property
    def num_inputs(self) -> int:
        return jnp.shape(self.X)[1]

    def observe(self, coef: Array, intercept: Array) -> None:
        """Add the site ``y``, given ``(p, m)`` coefficients and ``(m,)`` intercepts."""
        logits = _row_means(self.X, self.task, coef, intercept)
        _observe(dist.Bernoulli(logits=logits), self.y, self.weight)


class FamilyRows(NamedTuple):
    """Targets of any likelihood, which sees ``origin + f``. Its open parameters become sites."""

    X: Floats
    task: Integers
    y: Floats
    weight: Floats
    row_noise: Floats | None
    size: Floats | None
    origin: Floats
    likelihood: Likelihood
    levels: Integers

    @property
    def num_inputs(self) -> int:
        return self.X.shape[1]

    @property
    def has_noise(self) -> bool:
        return self.likelihood.has_noise

    def observe(
        self,
        coef: Array,
        intercept: Array,
        levels: Array | None = None,
        *,
        noise: Array | None = None,
    ) -> None:
        """Add the factor ``y``. Several latent functions are a last axis of the effects."""
        sites = {k: numpyro.deterministic(k, x) for k, x in self.likelihood.sample().items()}
        size = jnp.ones(len(self.y)) if self.size is None else jnp.asarray(self.size)
        if noise is not None:
            size = jnp.sqrt(
                noise[self.task] ** 2 + (0 if self.row_noise is None else self.row_noise)
            )
        X = self.X.reshape(*self.X.shape, *(1 for _ in self.likelihood.shape))
        f = (X * coef.swapaxes(0, 1)[self.task]).sum(1) + intercept[self.task]
        f += 0 if levels is None else levels[self.levels].sum(1)
        y, weight = jnp.asarray(self.y), jnp.asarray(self.weight)
        targets = Targets(self.likelihood.at(sites), y, weight, size, self.origin)
        numpyro.factor("y", targets.log_likelihood(f))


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
        root = np.zeros((num_tasks, min(width, np.bincount(task, minlength=1).max()), width))
        for tasks, rows, block in weighted_blocks(X, task, y, weight):
            tall = rows.shape[1] > width
            root[tasks, : rows.shape[1]] = np.linalg.qr(block, mode="r") if tall else block
        if not np.isfinite(root).all():
            raise ValueError(
                "X, y or weight has NaN or infinity, or a weight is negative, in task "
                f"{np.argwhere(~np.isfinite(root))[0, 0]}. Correct it, or leave those rows out."
            )
        return cls(root, np.bincount(task, weight, num_tasks).astype(float))

    def observe(self, coef: Array, intercept: Array, noise: Array) -> None:
        """Add the log likelihood of all the rows as the factor ``y``."""
        augmented = jnp.column_stack([coef.T, intercept, -jnp.ones_like(intercept)])
        residual = jnp.einsum("mrp,mp->mr", self.root, augmented, precision="highest")
        squares = jnp.square(residual).sum(-1) / noise**2
        numpyro.factor("y", -(squares + self.count * jnp.log(2 * np.pi * noise**2)).sum() / 2)


Observations = GaussianRows | BernoulliRows | FamilyRows | GaussianStatistics
