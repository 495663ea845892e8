"""The link between the Gaussian hierarchy and the sites of `linear_model`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mthol.arrays import Floats
from mthol.linear.hierarchy import Hierarchy, Part
from mthol.linear.model import LinearPrior
from mthol.linear.problem import Problem
from mthol.trees import AnyArray


def _row_space(problem: Problem, scales: Floats) -> Floats:
    """A ``(p, d)`` orthonormal basis for the rows of the varying inputs times their scales.

    A degree above 1 keeps every singular value of ``W`` away from 0, so a direction that the data
    cannot see would get a large, arbitrary coefficient.
    """
    columns = np.flatnonzero(problem.varying)
    rows = problem.statistics.root.reshape(-1, problem.X.shape[1] + 2)[:, columns]
    _, s, vt = np.linalg.svd(rows, full_matrices=False)
    seen = vt[s > 1e-7 * s.max(initial=0.0)].T
    basis = np.zeros((problem.X.shape[1], seen.shape[1]))
    full = seen.shape[1] == len(columns)
    basis[columns] = np.eye(len(columns)) if full else np.linalg.qr(scales[:, None] * seen)[0]
    return basis


class Coordinates(NamedTuple):
    """``W = leftᵀ Lᵀ right``, for the hierarchy's ``(m, p)`` standardised deviations ``L``."""

    hierarchy: Hierarchy
    left: Floats
    right: Floats | None = None

    def sites(self, shared: AnyArray, local: AnyArray) -> dict[str, AnyArray]:
        """The model's sites, from the hierarchy's standardised effects."""
        common = self.hierarchy.shared_scale * shared
        values = {
            "grand_intercept": common[-1],
            "intercept": common[-1] + self.hierarchy.local_scale[:, -1] * local[:, -1],
        }
        if len(common) > 1:
            values["mu"] = common[:-1]
        if self.left.size:
            W = (local[:, :-1] @ self.left).T
            values["W"] = W if self.right is None else W @ self.right
        return values

    @property
    def size(self) -> int:
        """The length of the vector that `offsets` takes."""
        return (len(self.hierarchy.local_scale) + 1) * (len(self.left) + 1)

    def offsets(self, z: Array) -> dict[str, Array]:
        """Apply a square root of the hierarchy's posterior covariance."""
        z = z.reshape(-1, 1, len(self.left) + 1)
        shared, local = self.hierarchy.spread.deviations(z[0], z[1:])
        return jax.tree.map(jnp.asarray, self.sites(shared[0], local[:, 0]))

    def ridge(self) -> dict[str, Floats]:
        """The hierarchy's posterior mean."""
        return jax.device_get(self.sites(self.hierarchy.shared_mean, self.hierarchy.local_mean))


def set_up(problem: Problem, part: Part) -> tuple[Coordinates, LinearPrior]:
    """The prior with all but the degree and the scale of ``W`` taken from the part."""
    variances = part.variances
    basis = _row_space(problem, variances.inputs.scales)
    loadings = basis.copy()
    loadings[problem.varying] *= variances.inputs.scales[:, None]
    prior = LinearPrior(
        mu_factors=part.hierarchy.shared_scale[:-1],
        intercept_scale=float(variances.intercept.scales[0]),
        noise_level=variances.noise.scales if problem.likelihood.has_noise else 1.0,
        loadings=loadings,
        task_loadings=variances.tasks.scales if basis.size else 1.0,
    )
    return Coordinates(part.hierarchy, basis), prior
