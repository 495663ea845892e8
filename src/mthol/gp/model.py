"""The multi-task Gaussian process under the high-order prior."""

from collections import Counter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.primitives import mutable

from mthol.distributions import HighOrderMatrixT
from mthol.gp import classes, laplace
from mthol.gp.covariance import Covariance, Grid, WithMeans
from mthol.gp.distribution import MultiTaskGP
from mthol.gp.solvers.base import Solver
from mthol.kernels import Kernel
from mthol.linalg.precision import full_precision
from mthol.linear.model import Quantity, fixed_or_sampled
from mthol.trees import as_dtype

# The centres of the priors, which suit standardised targets, and their spread in the logarithm.
SCALES = {"shared_scale": 0.7, "scale": 0.7, "own_scale": 0.4, "noise": 0.3}
LOG_SPREAD = 1.5
# Of the tasks' log noise; of their means, as a factor on the prior's; of a low-rank W's entries.
SPREADS = {"noise_spread": 0.3, "mean_factor": 0.7, "loading_scale": 0.5}
LEAST_NOISE = 1e-3
# A half-normal factor on each task's latent standard deviation. Without it, Laplace's evidence
# drifts to huge variances and long lengthscales, where the approximation is at its worst.
LATENT_SCALE = {"logit": 5.0, "probit": 3.0}
_MOST_FULL_RANK, _LOW_RANK = 200, 4


class GPRows(NamedTuple):
    """The data. ``weight`` counts copies of a row, and ``link`` makes ``y`` classes, 0 and 1."""

    X: Any
    task: Any
    y: Any
    weight: Any = None
    row_noise: Any = None
    link: str | None = None
    grid: Grid | None = None


class GPPrior(NamedTuple):
    """``kernel`` holds the centres of its own hyperparameters' priors.

    The tasks' means are normal. ``integrate_means`` removes their site, and needs `Cholesky`.
    ``learned`` names those of `SPREADS` that a search for the mode also fits, and
    ``shrinkage`` multiplies the penalty that comes with ``loading_scale``. ``triangular``
    samples ``W`` up to a rotation. ``propagate`` allows classes expectation propagation.
    """

    kernel: Kernel
    num_tasks: int
    degree: Quantity = 2.0
    mean: Any = 0.0
    mean_scale: Any = 1.0
    integrate_means: bool = False
    noise_spread: Any = 0.4
    learned: tuple[str, ...] = ()
    shrinkage: Any = 1.0
    triangular: bool = False
    propagate: bool = False

    @property
    def rank(self) -> int:
        """The rows of ``W``; with fewer than the tasks, each task also varies on its own."""
        m = self.num_tasks
        return 0 if m == 1 else m + 1 if m <= _MOST_FULL_RANK else _LOW_RANK


def kernel_values(kernel: Kernel) -> dict[str, Any]:
    """A kernel's hyperparameters by name. A second ``lengthscale`` is ``lengthscale_2``."""
    seen = Counter(["W", "degree", "mean", "task_covariance", *SCALES, *SPREADS])
    values = {}
    for path, leaf in jax.tree.leaves_with_path(kernel):
        name = next(key.name for key in reversed(path) if hasattr(key, "name"))
        seen[name] += 1
        values[name if seen[name] == 1 else f"{name}_{seen[name]}"] = leaf
    return values


def kernel_from(template: Kernel, sites: dict[str, Any]) -> Kernel:
    return jax.tree.unflatten(
        jax.tree.structure(template), [sites[k] for k in kernel_values(template)]
    )


def spread_within(size: int) -> float:
    """How far the logarithms of a kernel's ``size`` lengthscales stray from their mean."""
    return min(1.0, 32 / size)


def _pooled(name: str, center: Any, within: Any) -> Array:
    """Positive values whose logarithms share one shift, and each have one of their own."""
    loc = jnp.log(center).ravel()
    fn = dist.LowRankMultivariateNormal(
        loc, jnp.full((len(loc), 1), LOG_SPREAD), jnp.full(len(loc), within**2)
    )
    return jnp.exp(numpyro.sample(f"log_{name}", fn)).reshape(jnp.shape(center))


def _log_normal(name: str) -> Array:
    return jnp.exp(numpyro.sample(f"log_{name}", dist.Normal(np.log(SCALES[name]), LOG_SPREAD)))


@full_precision
def task_covariance(sites: dict[str, Any], extra: int = 0) -> Any:
    """``B``, with ``extra`` new tasks after the known ones, which share only the common part."""
    shared, m = sites["shared_scale"] ** 2, len(sites["mean"])
    xp = np if isinstance(shared, np.ndarray | np.floating) else jnp
    if "W" not in sites:
        # One task cannot say how tasks differ, so a new one is taken to be half like it.
        return shared * xp.maximum(xp.eye(1 + extra), 0.5)
    W = xp.pad(sites["W"], ((0, 0), (0, extra)))
    typical = (sites["W"] ** 2).mean() * (xp.arange(m + extra) >= m)
    return shared + W.T @ W / len(W) + xp.diag(typical + sites.get("own_scale", 0.0) ** 2)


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


def hyperparameters(prior: GPPrior, with_noise: bool) -> dict[str, Array]:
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
    if with_noise:
        spread = sites.get("noise_spread", prior.noise_spread)
        noise = _pooled("noise", jnp.full(m, SCALES["noise"]), spread)
        sites["noise"] = jnp.hypot(noise, LEAST_NOISE)
    for name, value in sites.items():
        numpyro.deterministic(name, value)
    if prior.integrate_means:
        return sites | {"mean": numpyro.deterministic("mean", jnp.zeros(m) + prior.mean)}
    means = dist.Normal(jnp.zeros(m) + prior.mean, prior.mean_scale * sites.get("mean_factor", 1.0))
    return sites | {"mean": numpyro.sample("mean", means.to_event(1))}


def as_distribution(
    data: GPRows, kernel: Kernel, B: Any, noise: Any, mean: Any, solver: Solver | None
) -> tuple[MultiTaskGP, Any]:
    """The distribution of the rows, and what their weights add to each one's log density."""
    variance, known, extra = noise**2, data.row_noise, 0.0
    if data.weight is not None and data.link is None:
        each = variance[data.task] + (0.0 if known is None else known)
        variance, known = 0 * variance, each / data.weight
        extra = -((data.weight - 1) * jnp.log(2 * np.pi * each) + jnp.log(data.weight)) / 2
    if data.link is not None:
        known = jnp.ones(len(data.task))
    options = {"solver": solver, "loc": mean[data.task], "row_noise": known, "grid": data.grid}
    return MultiTaskGP(kernel, data.X, data.task, B, variance, **options), extra


def nominal_covariance(data: GPRows, prior: GPPrior) -> Covariance:
    """One of the fit's size and structure, at the priors' centres, to choose a solver by."""
    m, plain = prior.num_tasks, data.weight is None and data.link is None
    known = data.row_noise if plain else jnp.ones(len(data.task))
    B, noise = (1 + jnp.eye(m)) / 2, jnp.full(m, SCALES["noise"] ** 2)
    return as_dtype(Covariance(prior.kernel, data.X, data.task, B, noise, known, data.grid), float)


def labels_of(data: GPRows) -> laplace.Labels:
    return laplace.Labels(data.y, 1.0 if data.weight is None else data.weight, str(data.link))


def empty_record(data: GPRows) -> dict[str, Any]:
    """What one evaluation hands to the next: how the solver fared, and the classes' sites."""
    weights = {} if data.link is None else {"memory": np.zeros((2, len(data.y)))}
    return {"standard_error": np.zeros(()), "status": np.zeros((), int), **weights}


def _occam_factor(data: GPRows, prior: GPPrior, sites: dict[str, Array], rows: Covariance) -> Any:
    """What integrating out each task's own few parameters would cost, by Laplace's method.

    A joint mode gets them for free, and so would overfit small tasks, or collapse their spread.
    """
    m, d, out = prior.num_tasks, prior.rank, jnp.zeros(())
    weight = jnp.ones(len(rows)) if data.weight is None else data.weight
    each = 1 / rows.noise if data.link is None else jnp.var(data.y) * weight
    precision, counts = (jax.ops.segment_sum(x, data.task, m) for x in (each, weight))
    if not prior.integrate_means:
        variance = (prior.mean_scale * sites.get("mean_factor", 1.0)) ** 2
        out -= jnp.log(1 / variance + precision).sum() / 2
    if "noise_spread" in sites:
        out -= jnp.log(sites["noise_spread"] ** -2 + 2 * counts).sum() * (1 - 1 / m) / 2
    if "loading_scale" in sites:
        # The prior's mode lies on a shell, so it does not draw a task's loadings to 0. This does.
        variance = sites["loading_scale"] ** 2
        # The volume counts twice, since the latent functions adapt to the noise as well. It is
        # taken at a nominal noise, or it would reward a large one.
        nominal = 2.0 if data.link is None else jnp.var(data.y)
        signal = nominal * variance * rows.kernel.diagonal(rows.X).mean() / d
        cost = (sites["W"] ** 2).sum() / variance + 2 * d * jnp.log1p(signal * counts).sum()
        out -= prior.shrinkage * cost / 2
    return out


@full_precision
def gp_model(data: GPRows, prior: GPPrior, solver: Solver | None, for_mode: bool = False) -> None:
    """The GP's marginal likelihood (approximate, for classes) under `hyperparameters`.

    ``for_mode`` adds `_occam_factor`.
    """
    m, sites = prior.num_tasks, hyperparameters(prior, data.link is None)
    noise, kernel = sites.get("noise", jnp.zeros(m)), kernel_from(prior.kernel, sites)
    gp, extra = as_distribution(data, kernel, task_covariance(sites), noise, sites["mean"], solver)
    if prior.integrate_means:
        variance = (prior.mean_scale * sites.get("mean_factor", 1.0)) ** 2
        gp.covariance = WithMeans(**vars(gp.covariance), mean_variance=variance)
    record = mutable("record", empty_record(data))
    if data.link is None:
        found = gp.estimate(data.y)
    else:
        propagate = classes.propagates(gp.solver, data.weight is not None, prior.propagate)
        problem = gp.solver, gp.covariance, gp.loc, labels_of(data), propagate
        found, record["memory"] = classes.log_evidence(*problem, jnp.asarray(record["memory"]))
        numpyro.factor("size", -jnp.trace(gp.covariance.B) / (2 * LATENT_SCALE[data.link] ** 2))
    record["standard_error"] = found.standard_error
    record["status"] = numpyro.deterministic("solver_status", found.status.astype(int))
    numpyro.factor("y", found.value + jnp.sum(extra))
    if for_mode:
        numpyro.factor("occam", _occam_factor(data, prior, sites, gp.covariance))
