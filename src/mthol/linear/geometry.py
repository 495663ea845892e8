"""Coordinates in which the linear model's posterior is close to a standard normal.

Each block of effects is written as its conditional mean plus its conditional spread times a free
variable. The conditionals come from a fixed quadratic approximation of the likelihood and from
the current scales, so there is no funnel whether a scale is large or small. They only steer the
sampler: the density is still that of `linear_model`, with the Jacobian.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from mthol.arrays import Floats
from mthol.distributions import HighOrderMatrixT, reparameterize
from mthol.distributions.reparam import sample_times
from mthol.linear.hierarchy import Part
from mthol.linear.model import GRAND_INTERCEPT_SCALE, LinearPrior, Model, joint_model
from mthol.linear.observations import Observations
from mthol.linear.problem import Problem
from mthol.linear.two_level import Shrinker
from mthol.trees import AnyArray


class Geometry(NamedTuple):
    """The quadratic approximation, arranged for each block's conditional.

    Each block ``b`` of effects has the likelihood ``exp(shift b - precision b² / 2)``. For the
    intercepts and ``W``, the shift is linear in the coefficients ``c`` that they are conditioned
    on: ``shift = line[..., -1] - line[..., :-1] @ c``.
    """

    intercept_precision: Floats
    intercept_line: Floats
    mu_basis: Floats
    mu_precision: Floats
    mu_shift: Floats
    mu_coupling: Floats | None
    W_spread: Shrinker | None
    W_line: Floats | None
    noise_precision: Floats | None
    noise_shift: Floats | None


def _noise_terms(problem: Problem, part: Part) -> tuple[Floats | None, Floats | None]:
    if not problem.likelihood.has_noise:
        return None, None
    noise = part.variances.noise
    own = noise.scales[problem.task] ** 2
    share = own / (own + (0.0 if problem.row_noise is None else problem.row_noise))
    precision = 2 * problem.per_task(share**2)
    return precision, precision * noise.log / 2 + 2 * noise.offsets / noise.spread**2


def measure(problem: Problem, part: Part, prior: LinearPrior, centered: bool) -> Geometry:
    """Build the geometry. ``centered`` whitens ``W`` too, which suits data that pin it down."""
    root = part.root
    ones, rest = root[..., -2], np.delete(root, -2, axis=-1)
    precision, line = (ones**2).sum(-1), np.einsum("mr,mrp->mp", ones, rest)

    # Integrate the intercepts out, about the grand intercept.
    hierarchy, size = part.hierarchy, np.sqrt(precision)[:, None]
    rest[..., -1] -= ones * hierarchy.shared_scale[-1] * hierarchy.shared_mean[-1]
    rest = Shrinker((ones / size)[:, None], size * hierarchy.local_scale[:, -1:]).apply(rest.mT).mT
    W_spread = W_line = None
    if centered:
        local = (
            rest[..., :-1]
            @ prior.loadings_for(problem.X.shape[1])
            * np.reshape(prior.task_loadings, (-1, 1, 1))
        )
        u, s, vt = np.linalg.svd(local, full_matrices=False)
        W_spread, W_line = Shrinker(vt, s), s[..., None] * u.mT @ rest
        rest = Shrinker(u.mT, s).apply(rest.mT).mT
    design = rest[..., :-1] * prior.mu_factors
    values, basis = np.linalg.eigh(np.concatenate(design).T @ np.concatenate(design))
    design = design @ basis
    return Geometry(
        precision,
        line,
        basis * np.reshape(prior.mu_factors, (-1, 1)),
        np.maximum(values, 0.0),
        np.einsum("mrp,mr->p", design, rest[..., -1]),
        None if centered else np.concatenate(list(design.mT @ rest[..., :-1]), axis=1),
        W_spread,
        W_line,
        *_noise_terms(problem, part),
    )


def _free(name: str, shape: tuple[int, ...]) -> Array:
    return numpyro.sample(f"{name}_free", dist.Normal().expand(shape).to_event().mask(False))


def _normal(name: str, precision: AnyArray, shift: AnyArray) -> Array:
    numpyro.factor(f"{name}_jacobian", -jnp.log(precision).sum() / 2)
    return _free(name, jnp.shape(precision)) / jnp.sqrt(precision) + shift / precision


class _Rules:
    """How to make each site from free variables and the sites before it."""

    def __init__(self, geometry: Geometry, prior: LinearPrior, trace: dict[str, dict]) -> None:
        self.geometry, self.prior, self.trace = geometry, prior, trace

    @property
    def sites(self) -> dict[str, Array]:
        """The values so far, without the number of their latent function."""
        return {name.rpartition("/")[2]: site["value"] for name, site in self.trace.items()}

    def _value(self, name: str) -> Array:
        return self.sites[name] if name in self.sites else getattr(self.prior, name)

    @cached_property
    def _mu(self) -> Array:
        geometry, shift = self.geometry, self.geometry.mu_shift
        if geometry.mu_coupling is not None and "W" in self.sites:
            shift -= geometry.mu_coupling @ self.prior.deviations(self._value("W")).T.ravel()
        precision = geometry.mu_precision + self._value("mu_scale") ** -2.0
        return jnp.dot(geometry.mu_basis, _normal("mu", precision, shift))

    def _typical(self) -> Array:
        """The size of an entry of ``W`` at scale 1, from its singular values' geometric mean."""
        shape = self.prior.rank(len(self.geometry.mu_basis)), len(self.geometry.intercept_precision)
        unit = HighOrderMatrixT(*shape, self._value("degree"))
        return jnp.exp(unit._mean_log_spectrum / unit.degree / 2)

    def W(self, fn: HighOrderMatrixT) -> Array:
        spread, size = self.geometry.W_spread, self._value("scale") * self._typical()
        assert spread is not None
        assert self.geometry.W_line is not None
        m, _, d = spread.basis.shape
        shift = -self.geometry.W_line @ jnp.append(self._mu, -1.0)
        mean = (shift / (spread.values**2 + size**-2))[:, None] @ spread.basis
        root = Shrinker(spread.basis, size * spread.values)
        numpyro.factor("W_jacobian", m * d * jnp.log(size) - jnp.log1p(root.values**2).sum() / 2)
        return (size * root.apply(_free("W", (m, 1, d))) + mean)[:, 0].T

    @cached_property
    def _intercept_shift(self) -> Array:
        line = jnp.asarray(self.geometry.intercept_line)
        return line[:, -1] - (line[:, :-1] * self._value("coef").T).sum(-1)

    def grand_intercept(self, _: dist.Normal) -> Array:
        precision = self.geometry.intercept_precision
        kept = 1 / (1 + precision * self._value("intercept_scale") ** 2)
        total = kept @ precision + GRAND_INTERCEPT_SCALE**-2
        return _normal("grand_intercept", total, kept @ self._intercept_shift)

    def _pooled(
        self, name: str, fn: dist.Independent, precision: AnyArray, shift: AnyArray
    ) -> Array:
        tie = fn.base_dist.scale**-2.0
        return _normal(name, precision + tie, shift + tie * fn.base_dist.loc)

    def reparam(self, site: dict) -> Callable[..., tuple[None, Array]] | None:
        """The rule for a site, in the form that ``handlers.reparam`` takes."""
        g = self.geometry
        if site["name"] == "scale" and g.W_spread is not None:
            return lambda name, fn, obs: (None, sample_times("W_size", fn, self._typical()))
        rules = {
            "mu": lambda _: self._mu,
            "grand_intercept": self.grand_intercept,
            "intercept": lambda fn: self._pooled(
                "intercept", fn, g.intercept_precision, self._intercept_shift
            ),
        }
        if (precision := g.noise_precision) is not None and (shift := g.noise_shift) is not None:
            rules["log_noise"] = lambda fn: self._pooled("log_noise", fn, precision, shift)
        if g.W_spread is not None:
            rules["W"] = self.W
        if site["name"] not in rules:
            return None

        def substitute(name: str, fn: dist.Distribution, _: None) -> tuple[None, Array]:
            value = rules[name](fn)
            numpyro.factor(f"{name}_density", fn.log_prob(value))
            return None, value

        return substitute


def whitened_model(
    degree: Array | None,
    data: Observations,
    num_tasks: int,
    priors: list[LinearPrior],
    geometries: list[Geometry],
) -> None:
    """`joint_model` in these coordinates, with a geometry for each latent function."""

    def rewrite(model: Model, number: int, prior: LinearPrior) -> Model:
        geometry = geometries[number]
        noncentered = geometry.W_spread is None and prior.rank(data.num_inputs)
        inner = reparameterize(model) if noncentered else model

        def whitened(*args: object) -> tuple[Array, Array] | None:
            with (
                handlers.trace() as sites,
                handlers.reparam(config=_Rules(geometry, prior, sites).reparam),
            ):
                return inner(*args)

        return whitened

    joint_model(degree, data, num_tasks, priors, rewrite)
