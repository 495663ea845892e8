"""The exact solver for tasks that share all their inputs, by two eigendecompositions."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from mthol.gp.covariance.matrix import Covariance, only_term
from mthol.gp.solvers.base import Solver
from mthol.linalg.cg import Solution
from mthol.linalg.estimate import Estimate, normal_log_prob, with_gradient_of
from mthol.linalg.low_rank import square_root
from mthol.linalg.tiles import flipped
from mthol.memory import require_memory
from mthol.trees import Node


def kernel_on_grid(covariance: Covariance) -> tuple[Array, Array, Array]:
    """The kernel between the points, each row's cell in the flattened points by tasks, and B."""
    term = only_term(covariance.terms)
    assert covariance.grid is not None
    assert term is not None
    points = covariance.X[covariance.grid.first]
    cell = covariance.grid.point * covariance.num_tasks + covariance.task
    return term.kernel(points, points), cell, term.B


class Spectrum(Node):
    """``A⁻¹ = (Q ⊗ T) diag(gain) (Q ⊗ T)ᵀ``, for ``A = K ⊗ B + I ⊗ diag(noise)``."""

    #: Each row's cell in the flattened points by tasks.
    cell: Array
    #: ``K = Q diag(s) Qᵀ``.
    Q: Array
    s: Array
    #: ``Tᵀ diag(noise) T = I`` and ``Tᵀ B T = diag(λ)``.
    T: Array
    lam: Array

    @classmethod
    def of(cls, K: Array, cell: Array, B: Array, noise: Array) -> Self:
        inverse_std = jax.lax.rsqrt(noise)
        s, Q = jnp.linalg.eigh(K, symmetrize_input=False)
        lam, V = jnp.linalg.eigh(B * jnp.outer(inverse_std, inverse_std))
        return cls(cell, Q, jnp.maximum(s, 0.0), inverse_std[:, None] * V, lam)

    @property
    def gain(self) -> Array:
        """``1 / (1 + s_i λ_j)``, as points by tasks."""
        return 1 / (1 + jnp.outer(self.s, self.lam))

    def on_grid(self, v: Array) -> Array:
        """``(n, k)`` to ``(points, tasks, k)``, with 0 in any gap."""
        empty = jnp.zeros_like(v, shape=(self.gain.size, v.shape[1]))
        return empty.at[self.cell].set(v).reshape(*self.gain.shape, -1)

    def rotate(self, v: Array) -> Array:
        """``(Q ⊗ T)ᵀ v``, on the grid."""
        return jnp.einsum("iu,utk,tj->ijk", flipped(self.Q), self.on_grid(v), self.T)

    def turn_back(self, z: Array) -> Array:
        """``(Q ⊗ T) z``, at the rows."""
        x = jnp.einsum("ui,ijk,tj->utk", self.Q, z, self.T)
        return x.reshape(self.gain.size, -1)[self.cell]

    def solve(self, v: Array) -> Solution:
        return Solution.direct(self.turn_back(self.gain[..., None] * self.rotate(v)))

    def remaining(self, cross: Array, prior: Array) -> Solution:
        explained = jnp.einsum("ij,ijk->k", self.gain, self.rotate(cross) ** 2)
        return Solution.direct(prior - explained)

    def inverse_diagonal(self) -> Solution:
        return Solution.direct((self.Q**2 @ self.gain @ (self.T**2).T).ravel()[self.cell])


class Kronecker(Solver):
    """Exact, when every task is seen at every input: the cost is that of the inputs alone."""

    suits_sums = False

    def resolve(self, covariance: Covariance) -> Solver:
        if not covariance.is_kronecker:
            raise ValueError(
                "The Kronecker solver needs one term, several tasks that are each seen once at "
                "every input, a concrete X, and no row_noise or weights. Use solvers.Auto."
            )
        side = len(covariance) // covariance.num_tasks
        remedy = "Use solvers.Auto or solvers.PCG."
        require_memory(side, covariance.dtype, "An eigendecomposition", remedy)
        return self

    def estimate(self, covariance: Covariance, r: Array) -> Estimate:
        K, cell, B = kernel_on_grid(covariance)
        arguments = K, B, covariance.noise_variance, r
        K0, B0, noise0, r0 = jax.lax.stop_gradient(arguments)
        spectrum = Spectrum.of(K0, cell, B0, noise0)
        Q, T, gain = spectrum.Q, spectrum.T, spectrum.gain
        alpha = spectrum.solve(r0[:, None]).x
        log_det = len(K) * jnp.log(noise0).sum() - jnp.log(gain).sum()
        value = normal_log_prob(r0 @ alpha[:, 0], log_det, len(r))

        # Twice the gradients in K, B, the noise and r, from a aᵀ - A⁻¹ with a = A⁻¹ r. They are
        # written out because the derivative of eigh is NaN at repeated eigenvalues.
        a = spectrum.on_grid(alpha)[..., 0]
        gradients = (
            jnp.hstack([a @ B0, -Q * (gain @ spectrum.lam)]) @ flipped(jnp.hstack([a, Q])),
            a.T @ (K0 @ a) - (T * (spectrum.s @ gain)) @ T.T,
            (a**2).sum(0) - T**2 @ gain.sum(0),
            -2 * alpha[:, 0],
        )
        pairs = zip(gradients, arguments, strict=True)
        surrogate = sum(jnp.vdot(gradient, x) for gradient, x in pairs) / 2
        return Estimate.direct(with_gradient_of(value, surrogate, (covariance, r)))

    def system(self, covariance: Covariance) -> Spectrum:
        return Spectrum.of(*kernel_on_grid(covariance), covariance.noise_variance)

    def sample(self, covariance: Covariance, key: Array, count: int) -> Solution:
        K, cell, B = kernel_on_grid(covariance)
        keys = jax.random.split(key)
        normal = jax.random.normal(keys[0], (len(K), covariance.num_tasks, count), K.dtype)
        signal = jnp.einsum("ui,ijk,tj->utk", square_root(K), normal, square_root(B))
        noise = jax.random.normal(keys[1], (len(cell), count), K.dtype)
        signal = signal.reshape(-1, count)[cell]
        return Solution.direct(signal + jnp.sqrt(covariance.noise)[:, None] * noise)
