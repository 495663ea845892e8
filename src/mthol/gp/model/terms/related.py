"""The term under the high-order prior, whose covariance between the tasks is

B = shared_scale² 11ᵀ + WᵀW / d + own_scale² I,      W ~ HighOrderMatrixT(d, m, degree, scale)

With a credibility ``c``, ``WᵀW / d`` has the weight ``c``, and the rest of its mean variance is
each task's own. At 0, that is ``W`` integrated out, and only ``own_scale`` is left.
"""

from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from mthol import kernels
from mthol.arrays import Floats
from mthol.distributions import HighOrderMatrixT
from mthol.gp.covariance.terms import Own, Related, Shared, TermCovariance
from mthol.gp.model.terms.anchors import without_anchors
from mthol.gp.model.terms.context import OWN_SCALE, TermContext
from mthol.gp.model.terms.courses import WANDERING_LENGTH
from mthol.gp.model.terms.kernel_sites import describe_kernel, kernel_priors
from mthol.gp.model.terms.kernel_term import TermWithKernel
from mthol.gp.model.terms.log_normals import LOG_SPREAD, Hyperparameters, LogNormals
from mthol.gp.model.terms.named_kernels import MINOR_TERM, KernelChoice, typical_length
from mthol.gp.model.terms.sizes import MOST_FULL_RANK
from mthol.kernels import Kernel
from mthol.terms import TASKS
from mthol.trees import AnyArray, static

# The prior centre of ``scale`` and of ``shared_scale``, which suits standardised targets.
_SCALE = 0.7
#: The prior of the standard deviation of a low-rank ``W``'s entries.
LOADING_SCALE = LogNormals(np.asarray(0.5), 0.7)
_OWN_SCALE = 0.4
_LOW_RANK = 4
# In a large table, the default W has at most so many entries, or else `_LOW_RANK` rows. The tasks'
# own terms fill the rest of the rank.
_MOST_LOADINGS = 160
# In time, W has a row for each so many times of a task.
_TIMES_A_ROW = 20


class RelatedTerm(TermWithKernel):
    """``B`` has ``shared_scale`` and ``own_scale`` only if ``priors`` do."""

    _: KW_ONLY
    #: ``d``: the rows of ``W``. One task, or tasks without credibility, have a rank of 0.
    rank: int = static()
    #: The prior centre of ``scale``.
    scale_center: float = _SCALE
    #: The weight of the tasks' own loadings, if it is between 0 and 1.
    credibility: float | None = None
    #: Whether the solvers get the factor of ``B``, and not the whole matrix.
    is_factored: bool = static(default=False)
    #: Whether ``W`` is sampled up to a rotation, as NUTS does.
    is_triangular: bool = static(default=False)
    #: Whether the search for the mode learns a ``loading_scale``, and the weight of its penalty.
    learns_spread: bool = static(default=False)
    penalty_weight: float = 1.0
    #: Whether that search charges the noise for the loadings' degrees of freedom.
    charges_noise: bool = static(default=False)

    @property
    def prefix(self) -> str:
        return ""

    @property
    def has_common_part(self) -> bool:
        return "shared_scale" in self.priors

    @property
    def is_integrated_out(self) -> bool:
        """Whether the tasks have no credibility, so that it is only one more function of each."""
        return not self.rank and not self.has_common_part

    def describe_covariance(self) -> str:
        kernel = describe_kernel(self.kernel)
        if not self.rank:
            return f"{kernel}; W integrated out" if self.is_integrated_out else kernel
        weight = "" if self.credibility is None else f", at a credibility of {self.credibility:.2f}"
        matrix = f"WᵀW, with {self.rank} rows in W under HighOrderMatrixT"
        return f"{kernel}; between tasks {matrix}{weight}"

    def starting_values(self) -> dict[str, Floats]:
        scale = {"scale": np.asarray(self.scale_center)} if self.rank else {}
        return super().starting_values() | scale

    def sample_matrix(
        self, num_tasks: int, degree: Array, held: Hyperparameters
    ) -> dict[str, Array]:
        """The sites ``W``, ``scale`` and ``loading_scale``, as far as they are learned."""
        sites = {}
        if self.rank and "W" not in held:
            sample = _sample_triangle if self.is_triangular else _sample_whole
            W, scale = sample(self.rank, num_tasks, degree, held.get("scale"), self.scale_center)
            sites = {"W": W, "scale": jnp.asarray(scale)}
        if self.learns_spread:
            sites["loading_scale"] = LOADING_SCALE.sample("loading_scale", held)
        return sites

    def root(self, sites: Hyperparameters, count: int) -> tuple[Array, Array]:
        """``C`` and ``v`` with ``B = C Cᵀ + diag(v)``, for the known tasks and more to ``count``.

        The first column of ``C`` is the common part. A task that came after the fit has that, and
        an independent deviation of the usual size.
        """
        common = jnp.full((count, 1), sites.get("shared_scale", 0.0))
        own_variance = sites.get("own_scale", 0.0) ** 2
        if "W" not in sites:
            # One task cannot say how tasks differ, so a new one is taken to be half like it.
            return common / 2**0.5, common[:, 0] ** 2 / 2 + own_variance
        rank, num_known = sites["W"].shape
        known = sites["W"].T / rank**0.5
        if self.credibility is not None:
            own_variance += (1 - self.credibility) * (known**2).sum() / num_known
            known *= self.credibility**0.5
        if self.has_common_part:
            center = jnp.zeros(rank)
            new_variance = (known**2).sum() / num_known
        else:
            # The variance of one more draw about the mean of a sample.
            center = known.mean(0)
            new_variance = ((known - center) ** 2).sum() / num_known
            new_variance *= (num_known + 1) / (num_known - 1)
        loadings = jnp.vstack([known, jnp.broadcast_to(center, (count - num_known, rank))])
        is_new = jnp.arange(count) >= num_known
        diagonal = own_variance + new_variance * is_new
        return jnp.hstack([common, loadings]), diagonal

    def covariances(self, sites: Hyperparameters, count: int) -> list[TermCovariance]:
        """The term as a sum, for the tasks of `root`."""
        kernel = self.kernel_at(sites)
        root, diagonal = self.root(sites, count)
        if not self.is_factored:
            return [Related(kernel, root @ root.T + jnp.diag(diagonal))]
        independent = Own(without_anchors(kernel), diagonal)
        if "W" not in sites:
            return [independent]
        shared = Shared(kernel, jnp.ones(()), root if self.has_common_part else root[:, 1:])
        has_new_tasks = count > sites["W"].shape[1]
        has_diagonal = has_new_tasks or self.credibility is not None or "own_scale" in self.priors
        return [shared, independent] if has_diagonal else [shared]


def _sample_whole(
    d: int, m: int, degree: Array, scale: AnyArray | None, center: float
) -> tuple[Array, AnyArray]:
    """``W`` and its scale, through ``W`` at unit scale, whose mode does not collapse to 0."""
    unit = numpyro.sample("W_unit", HighOrderMatrixT(d, m, degree))
    if scale is not None:
        return scale * unit, scale
    # The data pin the size of W, not its scale. The shift from one to the other has Jacobian 1.
    unit_size = jnp.sqrt((unit**2).mean())
    log_size = numpyro.sample("log_size", dist.Normal(jnp.log(center * unit_size), LOG_SPREAD))
    return jnp.exp(log_size) * unit / unit_size, jnp.exp(log_size) / unit_size


def _unconstrained(name: str, *shape: int) -> Array:
    """A site without a density of its own."""
    return numpyro.sample(name, dist.Normal().expand(shape).to_event(len(shape)).mask(False))


def _sample_triangle(
    d: int, m: int, degree: Array, scale: AnyArray | None, center: float
) -> tuple[Array, AnyArray]:
    """The same prior on ``R`` of ``W = Q R``. Nothing depends on ``Q``, so NUTS leaves it out."""
    k = min(d, m)
    above = np.triu_indices(k, 1, m)
    num_above = len(above[0])
    log_diagonal = _unconstrained("W_diagonal", k)
    # The entries above the diagonal are counted in the diagonal's root mean square.
    log_size = (jax.nn.logsumexp(2 * log_diagonal) - np.log(k)) / 2
    R = jnp.zeros((d, m)).at[above].set(jnp.exp(log_size) * _unconstrained("W_above", num_above))
    R = R.at[np.diag_indices(k)].set(jnp.exp(log_diagonal))
    # The Jacobian of the QR factorisation is Π R_ii^(d - i), for i from 1 (Muirhead, 1982, 2.1.13).
    log_density = log_diagonal @ (d - np.arange(k)) + num_above * log_size
    if scale is None:
        log_scale = log_size - np.log(d) / 2 - _unconstrained("W_excess") / degree
        scale = jnp.exp(log_scale)
        log_density += dist.Normal(jnp.log(center), LOG_SPREAD).log_prob(log_scale)
        log_density -= jnp.log(degree)
    numpyro.factor("W_prior", log_density + HighOrderMatrixT(d, m, degree, scale=scale).log_prob(R))
    return R, scale


def _related_term(context: TermContext, kernel: Kernel, rank: int, has_common: bool) -> RelatedTerm:
    kernel = context.placed(kernel)
    common = {"shared_scale": LogNormals(np.asarray(_SCALE))} if has_common else {}
    return RelatedTerm(
        name="related",
        title="related tasks",
        inputs=context.inputs_of(kernel),
        grouping=TASKS,
        priors=kernel_priors(kernel) | common,
        kernel=kernel,
        rank=rank,
    )


def users_related_term(context: TermContext, choice: KernelChoice) -> RelatedTerm:
    """It alone lets the tasks differ, so ``B`` has a full rank, or else a diagonal."""
    kernel, num_tasks = context.users_kernel(choice), context.problem.num_tasks
    if num_tasks == 1:
        return _related_term(context, kernel, rank=0, has_common=True)
    if context.size.num_tasks <= MOST_FULL_RANK:
        return _related_term(context, kernel, rank=num_tasks + 1, has_common=True)
    term = _related_term(context, kernel, rank=_LOW_RANK, has_common=True)
    return term.with_prior("own_scale", LogNormals(np.asarray(_OWN_SCALE)))


def _default_kernel(context: TermContext, num_anchors: int | None) -> Kernel:
    in_time, length = context.time is not None, typical_length(context.X)
    if in_time:
        kernel = context.in_time(kernels.Matern12, WANDERING_LENGTH)
    else:
        kernel = kernels.Matern52(length * context.within_task_factors(context.X))
    if num_anchors is not None:
        kernel = context.spanned(kernel, num_anchors, in_time)
    return kernel if in_time else kernel + kernels.Linear(MINOR_TERM * length)


def _most_rank(context: TermContext, is_spanned: bool) -> int:
    """Of the default ``W``: as many rows as the table can show, and its solver afford."""
    size, in_time = context.size, context.time is not None
    rank = context.problem.num_tasks - 1
    if in_time:
        rank = min(rank, max(1, int(size.points_a_task / _TIMES_A_ROW)))
    if in_time or is_spanned or size.num_tasks > MOST_FULL_RANK:
        rank = min(rank, max(_LOW_RANK, _MOST_LOADINGS // size.num_tasks))
    return rank


def default_related_term(context: TermContext, num_anchors: int | None) -> RelatedTerm:
    """The tasks' own terms fill its rank. With ``num_anchors``, it is spanned by that many rows."""
    in_time, is_spanned = context.time is not None, num_anchors is not None
    credibility = context.size.loadings_credibility(in_time) if context.rules.credibility else 1.0
    kernel = _default_kernel(context, num_anchors if credibility else None)
    full_rank = context.problem.num_tasks - 1
    if not full_rank:
        return _related_term(context, kernel, rank=0, has_common=True)
    rank = _most_rank(context, is_spanned) if credibility else 0
    term = _related_term(context, kernel, rank, has_common=False)
    term = term._replace(is_factored=in_time or rank < full_rank or is_spanned)
    if in_time or not credibility:
        term = term.with_prior("own_scale", LogNormals(np.asarray(OWN_SCALE)))
    if not credibility:
        return term
    # As it turns into one of each task's own functions, its size becomes like theirs.
    # In time it is one of several ways to wander, and so is as small from the start.
    center = OWN_SCALE if in_time else _SCALE**credibility * OWN_SCALE ** (1 - credibility)
    # Of a random walk, the rows show only the size over the root of the length, so a penalty on the
    # size would just shorten it.
    return term._replace(
        scale_center=center,
        penalty_weight=float(not in_time),
        credibility=credibility if credibility < 1 else None,
    )
