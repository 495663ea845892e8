"""An auxiliary covariance ``Σ = L Lᵀ`` on the shorter side of a matrix ``W = L Z``.

Given ``Σ``, the effects are nearly normal, so a chain can move ``Σ`` with the effects following it.
The prior has no such ``Σ`` except at degree 1, so it gets a normalised density given ``W``, which
leaves the law of ``W`` as it is. With ``k`` rows and ``K`` columns::

    Σ⁻¹ | W ~ Wishart(n, (W Wᵀ n / K)⁻¹),     n = max(K, 2 k + 4)

Densities of ``Σ`` are under the measure ``dΣ / |Σ|^((k + 1) / 2)``, which no linear map changes.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array

from mthol.arrays import Floats
from mthol.linear.nuts.free import free

# Whatever the degree is, the unseen eigenvalues lie as close as at this one before they are mapped.
_REFERENCE_DEGREE = 2.0


def record_covariance(prefix: str, root: Array, Z: Array) -> None:
    """Add the density of ``Σ`` given ``root @ Z``, which is ``W`` with its shorter side first."""
    numpyro.deterministic(f"{prefix}covariance", root @ root.T)
    k, K = Z.shape
    # The further degrees of freedom keep Z from being singular, where the prior changes quickly.
    n = max(K, 2 * k + 4)
    gram = Z @ Z.T
    log_det = 2 * jnp.log(jnp.linalg.cholesky(gram).diagonal()).sum()
    numpyro.factor(f"{prefix}covariance_density", n / 2 * (log_det - gram.trace() / K))


def _log_sinh(x: Array) -> Array:
    return x + jnp.log(-jnp.expm1(-2 * x) / 2)


def _stretched(root: Array, degree: Array, log_unseen: Floats) -> tuple[Array, Array, Array]:
    """Map the log eigenvalues ``x`` of ``root rootᵀ`` to ``x - (a - 1) softplus(log_unseen - x)``.

    The prior's log eigenvalues are apart in proportion to 1 over the degree. So with ``a`` in that
    proportion, the small ones follow the degree, while those that the rows can see stay. The
    results are the new root, what its log determinant gains, and the map's log Jacobian.
    """
    values, vectors = jnp.linalg.eigh(root @ root.T)
    logs = jnp.log(values)
    excess = _REFERENCE_DEGREE / degree - 1
    moves = -excess * jax.nn.softplus(log_unseen - logs)
    lower, higher = np.triu_indices(len(root), 1)
    gaps, gap_moves = logs[higher] - logs[lower], moves[higher] - moves[lower]
    turning = _log_sinh((gaps + gap_moves) / 2) - _log_sinh(gaps / 2)
    along = jnp.log1p(excess * jax.nn.sigmoid(log_unseen - logs))
    new_root = vectors * jnp.exp(moves / 2) @ (vectors.T @ root)
    return new_root, moves.sum() / 2, along.sum() + turning.sum()


class CovarianceChart(NamedTuple):
    """``L`` is ``centre`` times a free triangular matrix, with its small eigenvalues stretched."""

    centre: Floats
    #: The logarithm of an eigenvalue that is too small for the rows to show.
    log_unseen: Floats
    #: Guesses at the posterior spread of each entry of the triangular matrix.
    widths: Floats
    #: The unseen axes' sizes move together. This reflection makes that the last coordinate.
    reflection: Floats

    @classmethod
    def about(cls, root: Floats, degree: float, seen_share: float, information: Floats) -> Self:
        """With a mode at ``root rootᵀ``, of whose entries the rows give this ``information``.

        The columns of ``root`` should come in order of how much that is. The rows show about
        ``seen_share`` of its eigenvalues.
        """
        left, sizes, right = np.linalg.svd(root)
        at_edge = np.interp(seen_share * len(root), np.arange(len(root)), 2 * np.log(sizes))
        log_unseen = at_edge + np.log(max(1 - seen_share, 1e-12))
        grid = log_unseen + np.linspace(-100, 100, 2001)
        stretched = grid - (_REFERENCE_DEGREE / degree - 1) * np.logaddexp(0, log_unseen - grid)
        logs = np.interp(2 * np.log(sizes), stretched, grid)
        widths = (information + len(root) + 3) ** -0.5
        normal = widths.diagonal() ** 3 / np.linalg.norm(widths.diagonal() ** 3)
        normal[-1] += 1
        reflection = np.eye(len(root)) - np.outer(normal, normal) / normal[-1]
        return cls(left * np.exp(logs / 2) @ right, np.asarray(log_unseen), widths, reflection)

    def sample(self, prefix: str, degree: Array) -> tuple[Array, Array]:
        """``L``, and its log determinant up to a constant."""
        k = len(self.centre)
        below = np.tril_indices(k, -1)
        sizes = jnp.append(free(f"{prefix}axis_sizes", (k - 1,)), free(f"{prefix}axis_level", ()))
        log_sizes = self.widths.diagonal() * (self.reflection @ sizes)
        shears = free(f"{prefix}axis_shears", below[0].shape) * self.widths[below]
        triangle = jnp.eye(k).at[below].set(shears) * jnp.exp(log_sizes)[:, None]
        root, gain, log_jacobian = _stretched(
            jnp.dot(self.centre, triangle), degree, self.log_unseen
        )
        numpyro.factor(f"{prefix}covariance_jacobian", log_jacobian)
        return root, log_sizes.sum() + gain
