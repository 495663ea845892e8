"""The prior of the GP's hyperparameters, and the terms that they give.

The related term is under the high-order prior. Each further term is a `Part`, whose sites have its
name and a dot in front.
"""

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

from mthol.arrays import Floats
from mthol.distributions import HighOrderMatrixT
from mthol.distributions.protocol import real_vector
from mthol.distributions.quantities import Quantity, fixed_or_sampled
from mthol.gp.terms import Own, Related, Shared, Term
from mthol.kernels import Constant, Kernel, Product
from mthol.kernels.grouped import Affine
from mthol.likelihoods import Likelihood
from mthol.linalg.estimate import LOG_2PI
from mthol.linalg.precision import full_precision
from mthol.trees import AnyArray

Sites = Mapping[str, AnyArray]
# The centres of the priors, which suit standardised targets, and their spread in the logarithm.
SCALES = {"shared_scale": 0.7, "scale": 0.7, "own_scale": 0.4, "noise": 0.3}
LOG_SPREAD = 1.5
# Of the tasks' log noise; of their means, as a factor on the prior's; of a low-rank W's entries.
SPREADS = {"noise_spread": 0.3, "mean_factor": 0.7, "loading_scale": 0.5}
LEAST_NOISE = 1e-3
MOST_FULL_RANK, LOW_RANK = 200, 4


class Positive(NamedTuple):
    """Logarithms about those of ``center``, which share one normal shift and each have their own.

    The spreads are ``between`` and ``within``. Each row of a matrix has a shift of its own. The
    centre is multiplied by the site that it ``follows``.
    """

    center: Floats
    between: float = LOG_SPREAD
    within: float = 0.0
    follows: str | None = None


class Part(NamedTuple):
    """A term that the tasks share, or that each has as its ``own``.

    ``priors`` has the kernel's hyperparameters, and may have a ``scale`` and a ``stretch``. A
    ``raw`` term is alike in the tasks' own units, and any other in their standardised ones. A
    ``flat_line`` adds the `Affine` kernel with that root, which is not learned.
    """

    name: str
    title: str
    kernel: Kernel
    priors: dict[str, Positive]
    own: bool = False
    raw: bool = False
    flat_line: Floats | None = None


class GPPrior(NamedTuple):
    """``kernel`` is the related term's, and holds the centres of its own hyperparameters' priors.

    The tasks' means are normal, unless a part has them and ``means`` is off. ``integrate_means``
    makes them a term in place of a site. ``learned`` names those of `SPREADS` that a search for
    the mode also fits, and ``shrinkage`` multiplies the penalty that comes with ``loading_scale``.
    ``triangular`` samples ``W`` up to a rotation. ``propagate`` allows expectation propagation.
    ``loadings`` turn raw terms into each task's units, and last a new task's. The sites in ``held``
    are not learned. ``own_rank`` is that of ``W`` where a part gives the tasks their own terms.
    Without ``common``, the related term has no part that is the same in every task. With
    ``common_noise``, one noise weighs the rows of all the tasks.
    """

    kernel: Kernel | None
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
    parts: list[Part] | None = None
    loadings: Floats | None = None
    held: dict[str, Floats] | None = None
    own_rank: int | None = None
    means: bool = True
    common: bool = True
    common_noise: bool = False

    @property
    def rank(self) -> int:
        """The rows of ``W``."""
        m = self.num_tasks
        if m == 1 or self.kernel is None:
            return 0
        return self.own_rank or (m + 1 if m <= MOST_FULL_RANK else LOW_RANK)

    @property
    def has_own_scale(self) -> bool:
        """With a low rank and no part of their own, the tasks vary alone in the related term."""
        return 0 < self.rank < self.num_tasks and self.own_rank is None

    def positives(self) -> dict[str, Positive]:
        """The prior of each positive site, but the size of ``W`` and the likelihood's."""
        found = {} if self.kernel is None else kernel_priors(self.kernel)
        names = ["shared_scale"] * (self.kernel is not None and self.common) + [
            "own_scale"
        ] * self.has_own_scale
        found |= {name: Positive(np.asarray(SCALES[name])) for name in names}
        for part in self.parts or ():
            found |= {f"{part.name}.{name}": own for name, own in part.priors.items()}
        return found


def _learnable(kernel: Kernel) -> list[str | None]:
    """The name of each of a kernel's leaves. A second ``lengthscale`` is ``lengthscale_2``."""
    seen, names = Counter(["W", "degree", "mean", "task_covariance", *SCALES, *SPREADS]), []
    for path, _ in jax.tree.leaves_with_path(kernel):
        name = next(key.name for key in reversed(path) if hasattr(key, "name"))
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return [None if name.startswith("_") else name for name in names]


def kernel_values(kernel: Kernel | None) -> dict[str, Array]:
    """A kernel's hyperparameters by name."""
    pairs = () if kernel is None else zip(_learnable(kernel), jax.tree.leaves(kernel), strict=True)
    return {name: leaf for name, leaf in pairs if name}


def kernel_from(template: Kernel, sites: Sites, prefix: str = "") -> Kernel:
    leaves, structure = jax.tree.flatten(template)
    pairs = zip(_learnable(template), leaves, strict=True)
    return jax.tree.unflatten(
        structure, [sites[prefix + name] if name else leaf for name, leaf in pairs]
    )


def with_levels(prior: GPPrior, counts: list[int]) -> GPPrior:
    """With this many levels in each further grouping, whose parts come last."""
    parts = list(prior.parts or ())
    for j, count in enumerate(counts, len(parts) - len(counts)):
        kernel = parts[j].kernel
        same = kernel.left if isinstance(kernel, Product) else kernel
        same = same._replace(levels=count)
        parts[j] = parts[j]._replace(
            kernel=kernel._replace(left=same) if isinstance(kernel, Product) else same
        )
    return prior._replace(parts=parts or None)


def spread_within(size: int) -> float:
    """How far the logarithms of a kernel's ``size`` lengthscales stray from their mean."""
    return min(1.0, 32 / max(size, 1))


def kernel_priors(kernel: Kernel) -> dict[str, Positive]:
    values = kernel_values(kernel).items()
    return {k: Positive(x, within=spread_within(np.size(x))) for k, x in values}  # type: ignore[arg-type]


class _Shifted(dist.Distribution):
    """The logarithms of `Positive`, flattened; its rows are ``size`` long."""

    support = real_vector

    def __init__(self, loc: Array, size: int, between: ArrayLike, within: ArrayLike) -> None:
        self.loc, self.between, self.within = loc.reshape(-1, size), between, within
        super().__init__((), (loc.size,))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        rows, size = self.loc.shape
        z = jax.random.normal(key, (*sample_shape, rows, size + 1))
        found = self.loc + self.between * z[..., :1] + self.within * z[..., 1:]
        return found.reshape(*sample_shape, -1)

    def log_prob(self, value: Array) -> Array:
        size, away = self.loc.shape[1], value.reshape(*value.shape[:-1], *self.loc.shape) - self.loc
        mean, whole = away.mean(-1), size * self.between**2 + self.within**2
        misfit = size * (mean**2 / whole + LOG_2PI) + jnp.log(whole)
        if size > 1:
            misfit += ((away - mean[..., None]) ** 2).sum(-1) / self.within**2
            misfit += 2 * (size - 1) * jnp.log(self.within)
        return -misfit.sum(-1) / 2


def _positive(name: str, prior: Positive, sites: Sites) -> Array:
    center = prior.center * (1.0 if prior.follows is None else sites[prior.follows])
    fn = _Shifted(jnp.log(center), (1, *jnp.shape(center))[-1], prior.between, prior.within)
    return jnp.exp(numpyro.sample(f"log_{name}", fn)).reshape(jnp.shape(center))


def _whole(d: int, m: int, degree: Array, scale: AnyArray | None) -> tuple[Array, AnyArray]:
    """``W`` and its scale, through ``W`` at unit scale, whose mode does not collapse to 0."""
    unit = numpyro.sample("W_unit", HighOrderMatrixT(d, m, degree))
    if scale is not None:
        return scale * unit, scale
    # The data pin the size of W, not its scale. The shift from one to the other has Jacobian 1.
    size = jnp.sqrt((unit**2).mean())
    log_size = numpyro.sample("log_size", dist.Normal(jnp.log(SCALES["scale"] * size), LOG_SPREAD))
    return jnp.exp(log_size) * unit / size, jnp.exp(log_size) / size


def _triangular(d: int, m: int, degree: Array, scale: AnyArray | None) -> tuple[Array, AnyArray]:
    """The same prior on ``R`` of ``W = Q R``. Nothing depends on ``Q``, so NUTS leaves it out."""

    def free(name: str, *shape: int) -> Array:
        return numpyro.sample(name, dist.Normal().expand(shape).to_event(len(shape)).mask(False))

    k, above = min(d, m), np.triu_indices(min(d, m), 1, m)
    logs = free("W_diagonal", k)
    log_size = (jax.nn.logsumexp(2 * logs) - np.log(k)) / 2
    R = jnp.zeros((d, m)).at[above].set(jnp.exp(log_size) * free("W_above", len(above[0])))
    R = R.at[np.diag_indices(k)].set(jnp.exp(logs))
    density = logs @ (d - np.arange(k)) + len(above[0]) * log_size
    if scale is None:
        scale = jnp.exp(log_scale := log_size - np.log(d) / 2 - free("W_excess") / degree)
        density += dist.Normal(np.log(SCALES["scale"]), LOG_SPREAD).log_prob(log_scale)
        density -= jnp.log(degree)
    numpyro.factor("W_prior", density + HighOrderMatrixT(d, m, degree, scale=scale).log_prob(R))
    return R, scale


def _noise(prior: GPPrior, sites: Sites) -> Array:
    """A learned spread multiplies standard offsets, or a search would crawl as it nears 0."""
    center = np.full(prior.num_tasks, SCALES["noise"])
    if prior.common_noise:
        return _positive("noise", Positive(center[:1]), sites).repeat(prior.num_tasks)
    if "noise_spread" not in sites:
        return _positive("noise", Positive(center, within=prior.noise_spread), sites)
    offsets = numpyro.sample("noise_offsets", dist.Normal().expand(center.shape).to_event(1))
    return _positive("noise", Positive(center[:1]), sites) * jnp.exp(
        sites["noise_spread"] * offsets
    )


def hyperparameters(prior: GPPrior, likelihood: Likelihood) -> dict[str, Array]:
    """Sample everything but the latent functions. Every site is a real number or array."""
    m, d = prior.num_tasks, prior.rank
    sites = {name: jnp.asarray(x) for name, x in (prior.held or {}).items()}
    for name, own in prior.positives().items():
        sites[name] = sites[name] if name in sites else _positive(name, own, sites)
    if d and "W" not in sites:
        given = d, m, fixed_or_sampled("degree", prior.degree), sites.get("scale")
        sites["W"], scale = (_triangular if prior.triangular else _whole)(*given)
        sites["scale"] = jnp.asarray(scale)
    for name in prior.learned:
        sites[name] = _positive(name, Positive(np.asarray(SPREADS[name]), 0.7), sites)
    sites |= likelihood.sample()
    if likelihood.has_noise and "noise" not in sites:
        sites["noise"] = jnp.hypot(_noise(prior, sites), LEAST_NOISE)
    for name, value in sites.items():
        numpyro.deterministic(name, value)
    center = jnp.zeros((*likelihood.shape, m)) + prior.mean
    if prior.integrate_means:
        return sites | {"mean": numpyro.deterministic("mean", center.T)}
    spread = jnp.ones_like(center) * prior.mean_scale * sites.get("mean_factor", 1.0)
    return sites | {"mean": numpyro.sample("mean", dist.Normal(center.T, spread.T).to_event())}


def with_typical(values: AnyArray, count: int) -> Array:
    """Positive values for each task, and their geometric mean for the others up to ``count``."""
    typical = jnp.exp(jnp.log(values).mean(0, keepdims=True))
    return jnp.concatenate([values, typical.repeat(count - len(values), 0)])


def related_root(prior: GPPrior, sites: Sites, count: int) -> tuple[Array, Array]:
    """``C`` and ``own`` with ``C Cᵀ + diag(own)`` the related term's ``B``, for ``count`` tasks.

    The first column is the common part. A task that came after the fit has that, and a deviation
    of the usual size.
    """
    shared = jnp.full((count, 1), sites.get("shared_scale", 0.0))
    if "W" not in sites:
        # One task cannot say how tasks differ, so a new one is taken to be half like it.
        return shared / 2**0.5, shared[:, 0] ** 2 / 2
    known = sites["W"].T / len(sites["W"]) ** 0.5
    center, (m, d) = (not prior.common) * known.mean(0), known.shape
    loadings = jnp.vstack([known, jnp.broadcast_to(center, (count - m, d))])
    spread = ((known - center) ** 2).sum() / m * (1 if prior.common else (m + 1) / (m - 1))
    own = sites.get("own_scale", 0.0) ** 2 + spread * (jnp.arange(count) >= m)
    return jnp.hstack([shared, loadings]), own


def _related(prior: GPPrior, sites: Sites, count: int) -> list[Term]:
    if prior.kernel is None:
        return []
    kernel, (root, own) = kernel_from(prior.kernel, sites), related_root(prior, sites, count)
    if prior.own_rank is None or prior.own_rank == (m := len(sites["mean"])) - 1:
        return [Related(kernel, root @ root.T + jnp.diag(own))]
    return [Shared(kernel, jnp.ones(()), root), *[Own(kernel, own)] * (count > m)]


def _part(prior: GPPrior, part: Part, sites: Sites, count: int) -> Term:
    kernel, size = kernel_from(part.kernel, sites, f"{part.name}."), jnp.ones(count)
    if part.flat_line is not None:
        kernel += Affine(part.flat_line)
    if part.raw and prior.loadings is not None:
        size = jnp.asarray(prior.loadings)[jnp.minimum(jnp.arange(count), prior.num_tasks)]
    scale, stretch = (sites.get(f"{part.name}.{name}") for name in ("scale", "stretch"))
    if scale is not None:
        size *= with_typical(scale, count) if scale.ndim else scale
    if not part.own:
        return Shared(kernel, jnp.ones(()), size[:, None])
    return Own(kernel, size**2, None if stretch is None else with_typical(stretch, count))


@full_precision
def named_terms(prior: GPPrior, sites: Sites, new: int = 0) -> dict[str, list[Term]]:
    """The terms, with ``new`` tasks after the known ones. Their means are left to the caller."""
    count = prior.num_tasks + new
    found = {"related": _related(prior, sites, count)}
    found |= {part.name: [_part(prior, part, sites, count)] for part in prior.parts or ()}
    if prior.integrate_means and prior.means:
        spread = jnp.ones(prior.num_tasks) * prior.mean_scale * sites.get("mean_factor", 1.0)
        found["means"] = [Own(Constant(1.0), jnp.pad(spread**2, (0, new)))]
    return {name: terms for name, terms in found.items() if terms}


def terms_at(prior: GPPrior, sites: Sites, new: int = 0) -> tuple[Term, ...]:
    return tuple(term for terms in named_terms(prior, sites, new).values() for term in terms)
