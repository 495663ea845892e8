"""The multi-task Gaussian process under the high-order prior."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpyro.primitives import mutable
from scipy.linalg import block_diag

from mthol.approximate.latent import Targets
from mthol.arrays import Floats, Integers
from mthol.distributions import HighOrderMatrixT
from mthol.distributions.quantities import Quantity, fixed_or_sampled
from mthol.gp.covariance import Covariance, Grid
from mthol.gp.distribution import MultiTaskGP
from mthol.gp.latent import Process
from mthol.gp.solvers.base import Solver
from mthol.kernels import Kernel
from mthol.likelihoods import Gaussian, Likelihood
from mthol.linalg.precision import full_precision
from mthol.linalg.sparse import SparseRows
from mthol.trees import AnyArray, as_dtype

Sites = Mapping[str, AnyArray]
# The centres of the priors, which suit standardised targets, and their spread in the logarithm.
SCALES = {"shared_scale": 0.7, "scale": 0.7, "own_scale": 0.4, "noise": 0.3}
LOG_SPREAD = 1.5
# Of the tasks' log noise; of their means, as a factor on the prior's; of a low-rank W's entries.
SPREADS = {"noise_spread": 0.3, "mean_factor": 0.7, "loading_scale": 0.5}
LEAST_NOISE = 1e-3
_MOST_FULL_RANK, _LOW_RANK = 200, 4


class GPPrior(NamedTuple):
    """``kernel`` holds the centres of its own hyperparameters' priors.

    The tasks' means are normal. ``integrate_means`` removes their site, and needs `Cholesky`.
    ``learned`` names those of `SPREADS` that a search for the mode also fits, and
    ``shrinkage`` multiplies the penalty that comes with ``loading_scale``. ``triangular``
    samples ``W`` up to a rotation. ``propagate`` allows expectation propagation.
    """

    kernel: Kernel
    num_tasks: int
    degree: Quantity = 2.0
    mean: Floats | float = 0.0
    mean_scale: Floats | float = 1.0
    integrate_means: bool = False
    noise_spread: float = 0.4
    learned: tuple[str, ...] = ()
    shrinkage: float = 1.0
    triangular: bool = False
    propagate: bool = False

    @property
    def rank(self) -> int:
        """The rows of ``W``; with fewer than the tasks, each task also varies on its own."""
        m = self.num_tasks
        return 0 if m == 1 else m + 1 if m <= _MOST_FULL_RANK else _LOW_RANK


class GPRows(NamedTuple):
    """The data, in the terms of `Targets`. A likelihood with noise has no ``size``."""

    X: Floats | SparseRows
    task: Integers
    y: Floats
    weight: Floats | None = None
    row_noise: Floats | None = None
    size: Floats | None = None
    likelihood: Likelihood = Gaussian()
    origin: Floats | float = 0.0
    grid: Grid | None = None

    def each(self, values: ArrayLike) -> Array:
        """One value a task, for each latent function."""
        shape = self.likelihood.shape
        return jnp.asarray(values)[..., None] * jnp.ones(shape) if shape else jnp.asarray(values)

    def targets(self, sites: Sites, noise: AnyArray | None) -> Targets:
        """Under these values of the likelihood's sites, and this noise in each task."""
        size = jnp.ones(len(self.y)) if self.size is None else jnp.asarray(self.size)
        if noise is not None and self.likelihood.has_noise:
            size = jnp.sqrt(
                noise[self.task] ** 2 + (0 if self.row_noise is None else self.row_noise)
            )
        weight = jnp.ones(len(self.y)) if self.weight is None else jnp.asarray(self.weight)
        return Targets(self.likelihood.at(sites), jnp.asarray(self.y), weight, size, self.origin)

    def process(
        self, solver: Solver, covariance: Covariance, mean: AnyArray, prior: GPPrior
    ) -> Process:
        """Propagation needs every row's exact variance, and one site of positive precision each."""
        found, able = (
            Process(solver, covariance, jnp.asarray(mean[self.task])),
            self.likelihood.is_log_concave,
        )
        able &= prior.propagate and solver.is_dense and self.weight is None
        return found.propagating() if able else found


def kernel_values(kernel: Kernel) -> dict[str, Array]:
    """A kernel's hyperparameters by name. A second ``lengthscale`` is ``lengthscale_2``."""
    seen = Counter(["W", "degree", "mean", "task_covariance", *SCALES, *SPREADS])
    values = {}
    for path, leaf in jax.tree.leaves_with_path(kernel):
        name = next(key.name for key in reversed(path) if hasattr(key, "name"))
        seen[name] += 1
        values[name if seen[name] == 1 else f"{name}_{seen[name]}"] = leaf
    return values


def kernel_from(template: Kernel, sites: Sites) -> Kernel:
    return jax.tree.unflatten(
        jax.tree.structure(template), [sites[k] for k in kernel_values(template)]
    )


def spread_within(size: int) -> float:
    """How far the logarithms of a kernel's ``size`` lengthscales stray from their mean."""
    return min(1.0, 32 / size)


def _pooled(name: str, center: ArrayLike, within: ArrayLike) -> Array:
    """Positive values whose logarithms share one shift, and each have one of their own."""
    loc = jnp.log(center).ravel()
    fn = dist.LowRankMultivariateNormal(
        loc, jnp.full((len(loc), 1), LOG_SPREAD), jnp.full(len(loc), within**2)
    )
    return jnp.exp(numpyro.sample(f"log_{name}", fn)).reshape(jnp.shape(center))


def _log_normal(name: str) -> Array:
    return jnp.exp(numpyro.sample(f"log_{name}", dist.Normal(np.log(SCALES[name]), LOG_SPREAD)))


@full_precision
def task_covariance(sites: Sites, extra: int = 0) -> AnyArray:
    """``B``, with ``extra`` new tasks after the known ones, which share only the common part."""
    shared, m = sites["shared_scale"] ** 2, len(sites["mean"])
    xp = np if isinstance(shared, np.ndarray | np.floating) else jnp
    if "W" not in sites:
        # One task cannot say how tasks differ, so a new one is taken to be half like it.
        return shared * xp.maximum(xp.eye(1 + extra), 0.5)
    W = xp.pad(sites["W"], ((0, 0), (0, extra)))
    typical = (sites["W"] ** 2).mean() * (xp.arange(m + extra) >= m)
    return shared + W.T @ W / len(W) + xp.diag(typical + sites.get("own_scale", 0.0) ** 2)


def task_root(
    sites: dict[str, Floats], num_tasks: int, deviations: bool = False
) -> tuple[Floats, float]:
    """``C`` and ``own`` with ``C Cᵀ + own² I`` a GP's ``B``, with or without its shared part."""
    shared, own = float(sites["shared_scale"]), float(sites.get("own_scale", 0.0))
    if "W" not in sites:
        return np.full((num_tasks, 1), (not deviations) * shared * 0.5**0.5), shared * 0.5**0.5
    W, new = sites["W"], num_tasks - len(sites["mean"])
    apart = block_diag(W.T / len(W) ** 0.5, np.sqrt(np.mean(W**2)) * np.eye(new))
    return np.column_stack([np.full(num_tasks, (not deviations) * shared), apart]), own


def _whole(d: int, m: int, degree: Array) -> tuple[Array, Array]:
    """``W`` and its scale, through ``W`` at unit scale, whose mode does not collapse to 0."""
    unit = numpyro.sample("W_unit", HighOrderMatrixT(d, m, degree))
    # The data pin the size of W, not its scale. The shift from one to the other has Jacobian 1.
    size = jnp.sqrt((unit**2).mean())
    log_size = numpyro.sample("log_size", dist.Normal(jnp.log(SCALES["scale"] * size), LOG_SPREAD))
    return jnp.exp(log_size) * unit / size, jnp.exp(log_size) / size


def _triangular(d: int, m: int, degree: Array) -> tuple[Array, Array]:
    """The same prior on ``R`` of ``W = Q R``. Nothing depends on ``Q``, so NUTS leaves it out."""

    def free(name: str, *shape: int) -> Array:
        return numpyro.sample(name, dist.Normal().expand(shape).to_event(len(shape)).mask(False))

    k, above = min(d, m), np.triu_indices(min(d, m), 1, m)
    logs = free("W_diagonal", k)
    log_size = (jax.nn.logsumexp(2 * logs) - np.log(k)) / 2
    R = jnp.zeros((d, m)).at[above].set(jnp.exp(log_size) * free("W_above", len(above[0])))
    R = R.at[np.diag_indices(k)].set(jnp.exp(logs))
    log_scale = log_size - np.log(d) / 2 - free("W_excess") / degree
    jacobian = logs @ (d - np.arange(k)) + len(above[0]) * log_size - jnp.log(degree)
    density = HighOrderMatrixT(d, m, degree, scale=jnp.exp(log_scale)).log_prob(R)
    density += dist.Normal(np.log(SCALES["scale"]), LOG_SPREAD).log_prob(log_scale)
    numpyro.factor("W_prior", density + jacobian)
    return R, jnp.exp(log_scale)


def hyperparameters(prior: GPPrior, likelihood: Likelihood) -> dict[str, Array]:
    """Sample everything but the latent functions. Every site is a real number or array."""
    m, d = prior.num_tasks, prior.rank
    sites = {
        name: _pooled(name, value, spread_within(max(1, jnp.size(value))))
        for name, value in kernel_values(prior.kernel).items()
    }
    sites["shared_scale"] = _log_normal("shared_scale")
    if d:
        degree = fixed_or_sampled("degree", prior.degree)
        sites["W"], sites["scale"] = (_triangular if prior.triangular else _whole)(d, m, degree)
    if 0 < d < m:
        sites["own_scale"] = _log_normal("own_scale")
    for name in prior.learned:
        sites[name] = jnp.exp(
            numpyro.sample(f"log_{name}", dist.Normal(np.log(SPREADS[name]), 0.7))
        )
    sites |= likelihood.sample()
    if likelihood.has_noise:
        spread = sites.get("noise_spread", prior.noise_spread)
        noise = _pooled("noise", jnp.full(m, SCALES["noise"]), spread)
        sites["noise"] = jnp.hypot(noise, LEAST_NOISE)
    for name, value in sites.items():
        numpyro.deterministic(name, value)
    center = jnp.zeros((*likelihood.shape, m)) + prior.mean
    if prior.integrate_means:
        return sites | {"mean": numpyro.deterministic("mean", center.T)}
    spread = jnp.ones_like(center) * prior.mean_scale * sites.get("mean_factor", 1.0)
    return sites | {"mean": numpyro.sample("mean", dist.Normal(center.T, spread.T).to_event())}


def as_distribution(
    data: GPRows, kernel: Kernel, B: ArrayLike, noise: AnyArray, solver: Solver | None
) -> tuple[MultiTaskGP, AnyArray | float]:
    """Normal targets less their means, and what their weights add to each one's log density.

    For other targets, it has a noise that stands in for that of their pseudo-targets.
    """
    known: AnyArray | None = data.row_noise
    extra: AnyArray | float = 0.0
    variance = noise**2
    if not data.likelihood.is_conjugate:
        variance, known = 0 * variance, jnp.ones(len(data.task))
    elif data.weight is not None:
        each = variance[data.task] + (0.0 if known is None else known)
        variance, known = 0 * variance, each / data.weight
        extra = -((data.weight - 1) * jnp.log(2 * np.pi * each) + jnp.log(data.weight)) / 2
    gp = MultiTaskGP(
        kernel, data.X, data.task, B, variance, solver=solver, row_noise=known, grid=data.grid
    )
    return gp, extra


def nominal_covariance(data: GPRows, prior: GPPrior) -> Covariance:
    """One of the fit's size and structure, at the priors' centres, to choose a solver by."""
    m, plain = prior.num_tasks, data.weight is None and data.likelihood.is_conjugate
    known = data.row_noise if plain else np.ones(len(data.task))
    B, noise = (1 + np.eye(m)) / 2, np.full(m, SCALES["noise"] ** 2)
    fields = prior.kernel, data.X, data.task, B, noise, known, data.grid
    return as_dtype(Covariance(*jax.device_put(fields)), float)


def empty_record(data: GPRows) -> dict[str, np.ndarray]:
    """What one evaluation hands to the next: how the solver fared, and an approximation's state."""
    record = {"standard_error": np.zeros(()), "status": np.zeros((), int)}
    memory = np.zeros((2, len(data.y), *data.likelihood.shape))
    return record if data.likelihood.is_conjugate else record | {"memory": memory}


def _occam_factor(data: GPRows, prior: GPPrior, sites: Sites, rows: Covariance) -> Array:
    """What integrating out each task's own few parameters would cost, by Laplace's method.

    A joint mode gets them for free, and so would overfit small tasks, or collapse their spread.
    """
    m, d, out, family = prior.num_tasks, prior.rank, jnp.zeros(()), data.likelihood
    targets = data.targets(sites, sites.get("noise"))
    if family.has_noise:
        each, nominal = targets.weight / targets.size**2, jnp.asarray(2.0)
    else:
        each = targets.curvature(data.each(jnp.zeros(m) + prior.mean)[data.task])
        nominal = each.sum() / targets.weight.sum()
    precision, counts = (jax.ops.segment_sum(x, data.task, m) for x in (each, targets.weight))
    if not prior.integrate_means:
        variance = (prior.mean_scale * sites.get("mean_factor", 1.0)) ** 2
        out -= jnp.log(1 / variance + precision.T).sum() / 2
    if "noise_spread" in sites:
        out -= jnp.log(sites["noise_spread"] ** -2 + 2 * counts).sum() * (1 - 1 / m) / 2
    if "loading_scale" in sites:
        # The prior's mode lies on a shell, so it does not draw a task's loadings to 0. This does.
        variance = sites["loading_scale"] ** 2
        # The volume counts twice, since the latent functions adapt to the noise as well. It is
        # taken at a nominal precision, or it would reward a large noise.
        signal = nominal * variance * rows.kernel.diagonal(rows.X).mean() / d
        cost = (sites["W"] ** 2).sum() / variance + 2 * d * jnp.log1p(signal * counts).sum()
        out -= prior.shrinkage * cost / 2
    return out


@full_precision
def gp_model(data: GPRows, prior: GPPrior, solver: Solver | None, for_mode: bool = False) -> None:
    """The GP's marginal likelihood under `hyperparameters`: exact only for normal targets.

    ``for_mode`` adds `_occam_factor`.
    """
    m, sites = prior.num_tasks, hyperparameters(prior, family := data.likelihood)
    noise, kernel = sites.get("noise", jnp.ones(m)), kernel_from(prior.kernel, sites)
    gp, extra = as_distribution(data, kernel, task_covariance(sites), noise, solver)
    if prior.integrate_means:
        variance = (prior.mean_scale * sites.get("mean_factor", 1.0)) ** 2
        gp.covariance = gp.covariance.with_means(variance)
    record = mutable("record", empty_record(data))
    if family.is_conjugate:
        found = gp.estimate(data.y - sites["mean"][data.task])
    else:
        process = data.process(gp.solver, gp.covariance, sites["mean"], prior)
        given = data.targets(sites, noise), jnp.asarray(record["memory"])
        found, record["memory"] = process.log_evidence(*given)
        numpyro.factor("size", -jnp.trace(gp.covariance.B) / (2 * family.latent_scale**2))
    record["standard_error"] = found.standard_error
    record["status"] = numpyro.deterministic("solver_status", found.status.astype(int))
    numpyro.factor("y", found.value + jnp.sum(extra))
    if for_mode:
        numpyro.factor("occam", _occam_factor(data, prior, sites, gp.covariance))
