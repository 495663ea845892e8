"""The multi-task linear model under the high-order prior, as a NumPyro model."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from mthol.arrays import Floats, Integers, Mask, SiteValues
from mthol.distributions import HighOrderMatrixT
from mthol.distributions.quantities import Quantity, fixed_or_sampled
from mthol.linalg.precision import full_precision
from mthol.linear.grouping_prior import GroupingPrior, ScaledMatrix, in_level_layout
from mthol.linear.observations import Effects, Observations
from mthol.linear.priors import DF, PooledScales
from mthol.trees import AnyArray

GRAND_INTERCEPT_SCALE = 5.0


class SmoothPrior(NamedTuple):
    site: str
    inputs: Integers
    scale: dist.Distribution


class LinearPrior(NamedTuple):
    """The prior of `linear_model`. The defaults suit standardised inputs and targets.

    Each of the first five fields is a fixed value, or a distribution, which makes it a sample site
    of the same name. MAP needs the scales fixed: their joint mode with ``W`` is at 0.

    Attributes
    ----------
    degree, scale
        Those of `HighOrderMatrixT`, for ``W``.
    mu_scale
        The standard deviation of the shared coefficients ``mu``. The estimators learn one for each.
    noise_level
        The noise's standard deviation: one, or one per task.
    noise_spread
        If given, each task's ``noise`` is ``LogNormal(log noise_level, noise_spread)``.
    loadings : array of shape (p + 1, d), optional
        Maps the rows of ``W`` to the inputs and then the intercept; by default, one to each. A row
        of zeros makes that effect the same in every task.
    task_loadings : array of shape (m,), optional
        Multiplies each task's column of ``W``.
    mu_factors : array of shape (p,), optional
        Multiplies ``mu_scale``.
    grand_scale
        The standard deviation of the intercepts' mean.
    mu_shrunk : boolean array of shape (p,), optional
        The entries of ``mu`` that ``mu_scale`` governs; by default, all.
    flat_scale
        The standard deviation of the other entries: a value, or a distribution.
    mu_basis : array of shape (p, p), optional
        Maps ``mu`` to the shared coefficients, which correlates them.
    tasks
        The estimators' prior of the tasks' effects, with a learned scale for each row of ``W``. It
        takes the place of ``scale``, ``loadings`` and ``task_loadings``.
    groupings
        Those of the estimators' further groupings.
    smooths
        The entries of ``mu`` that bend each smooth, and the prior of their standard deviation.
    centre : array of shape (p + 1,), optional
        The prior mean of the shared coefficients, and then of the intercepts' mean.
    """

    degree: Quantity = 2.0
    scale: Quantity = 0.3
    mu_scale: Quantity | PooledScales = 1.0
    noise_level: Quantity = 0.5
    noise_spread: Quantity | None = None
    loadings: Floats | None = None
    task_loadings: Floats | float = 1.0
    mu_factors: Floats | float = 1.0
    grand_scale: float = GRAND_INTERCEPT_SCALE
    mu_shrunk: Mask | bool = True
    flat_scale: Quantity = 1.0
    mu_basis: Floats | None = None
    tasks: GroupingPrior | None = None
    groupings: Sequence[GroupingPrior] = ()
    smooths: Sequence[SmoothPrior] = ()
    centre: Floats | None = None

    @full_precision
    def _shared(self, mu: AnyArray) -> AnyArray:
        """The ``(..., p)`` coefficients that the tasks share."""
        return mu if self.mu_basis is None else mu @ self.mu_basis.T

    @full_precision
    def _loaded(self, W: AnyArray) -> AnyArray:
        return (W if self.loadings is None else self.loadings @ W) * self.task_loadings

    def sample_noise(self, num_tasks: int) -> Array:
        """Each task's standard deviation."""
        noise = jnp.broadcast_to(fixed_or_sampled("noise_level", self.noise_level), (num_tasks,))
        if self.noise_spread is not None:
            spread = fixed_or_sampled("noise_spread", self.noise_spread)
            log_noise = numpyro.sample("log_noise", dist.Normal(jnp.log(noise), spread).to_event(1))
            noise = jnp.exp(log_noise)
        return numpyro.deterministic("noise", noise)

    def sample_mu_scales(self, num_inputs: int) -> Array:
        """The standard deviation of each entry of ``mu``."""
        if isinstance(self.mu_scale, PooledScales):
            shrunk = self.mu_scale.sample("mu")[jnp.cumsum(self.mu_shrunk) - 1]
        else:
            shrunk = fixed_or_sampled("mu_scale", self.mu_scale)
        scales = jnp.where(self.mu_shrunk, shrunk, fixed_or_sampled("flat_scale", self.flat_scale))
        scales = jnp.broadcast_to(scales * self.mu_factors, (num_inputs,))
        for smooth in self.smooths:
            scales = scales.at[smooth.inputs].set(numpyro.sample(smooth.site, smooth.scale))
        return scales

    def sample_population(self, mu_scales: Array) -> Array:
        """The ``p + 1`` effects that the tasks share."""
        slopes: AnyArray = jnp.zeros(0)
        if len(mu_scales):
            slopes = self._shared(numpyro.sample("mu", dist.Normal(0.0, mu_scales).to_event(1)))
        intercept = numpyro.sample("grand_intercept", dist.Normal(0.0, self.grand_scale))
        return jnp.append(slopes, intercept) + (0.0 if self.centre is None else self.centre)

    def _sample_deviations(self, degree: Array, num_inputs: int, num_tasks: int) -> Array:
        """The ``(p + 1, m)`` differences between the tasks' effects and the population's."""
        if self.tasks is not None:
            return self.tasks.on_all_inputs(self.tasks.sample(degree).effects, num_inputs)
        scale = fixed_or_sampled("scale", self.scale)
        rank = num_inputs + 1 if self.loadings is None else self.loadings.shape[1]
        W = numpyro.sample("W", HighOrderMatrixT(rank, num_tasks, degree, DF, scale))
        return jnp.asarray(self._loaded(W))

    def sample(self, degree: Array, data: Observations, num_tasks: int) -> Effects:
        mu_scales = self.sample_mu_scales(data.num_inputs)
        deviations = self._sample_deviations(degree, data.num_inputs, num_tasks)
        population = self.sample_population(mu_scales)
        further = [grouping.sample(degree) for grouping in self.groupings]
        noise = self.sample_noise(num_tasks) if data.has_noise else None
        return recorded_effects(population[:, None] + deviations, further, noise)

    def effects_at(self, sites: SiteValues) -> Floats:
        """The ``(..., m + 1, p + 1)`` effects at these values of the sites."""
        population = np.asarray(sites["grand_intercept"])[..., None]
        if "mu" in sites:
            population = np.concatenate([self._shared(sites["mu"]), population], axis=-1)
        if self.centre is not None:
            population = population + self.centre
        effects = np.repeat(population[..., None, :], sites["W"].shape[-1] + 1, axis=-2)
        if self.tasks is None:
            effects[..., :-1, :] += self._loaded(sites["W"]).mT
        else:
            effects[..., :-1, [*self.tasks.inputs, -1]] += self.tasks.effects_at(sites).mT
        return effects


def recorded_effects(of_tasks: Array, further: list[ScaledMatrix], noise: Array | None) -> Effects:
    """As deterministic sites. The tasks' effects are ``(p + 1, m)``."""
    coef = numpyro.deterministic("coef", of_tasks[:-1])
    intercept = numpyro.deterministic("intercept", of_tasks[-1])
    if not further:
        return Effects(coef, intercept, None, noise)
    numpyro.deterministic("group_scale", jnp.stack([draw.scales[-1] for draw in further]))
    level_effects = numpyro.deterministic("level_effect", in_level_layout(further))
    return Effects(coef, intercept, level_effects, noise)


class FunctionPrior(Protocol):
    """What `joint_model` asks of a latent function's prior."""

    @property
    def degree(self) -> Quantity: ...
    def sample(self, degree: Array, data: Observations, num_tasks: int) -> Effects: ...


class EffectsPrior(FunctionPrior, Protocol):
    """What a fitted model asks of its prior, of which `LinearPrior` is the one that fits use."""

    def effects_at(self, sites: SiteValues) -> Floats: ...


def linear_model(data: Observations, num_tasks: int, prior: LinearPrior | None = None) -> None:
    """Linear regression for each task, whose effects are the population's plus ``W[:, task]``.

    ``W`` has a row for each input, and then one for the intercept. The sample sites are ``mu``,
    ``grand_intercept``, ``W`` and whatever the prior leaves open. The deterministic sites ``coef``
    and ``intercept`` are ``(p, m)`` and ``(m,)``.

    Parameters
    ----------
    data : GaussianStatistics
    num_tasks : int
    prior : LinearPrior, optional

    Examples
    --------
    >>> import jax
    >>> from mthol.models import GaussianStatistics
    >>> data = GaussianStatistics.from_rows(np.eye(4, 3), [0, 0, 1, 1], np.ones(4), 2)
    >>> draws = numpyro.infer.Predictive(linear_model, num_samples=5)(jax.random.key(0), data, 2)
    >>> draws["W"].shape, draws["coef"].shape
    ((5, 4, 2), (5, 3, 2))
    """
    joint_model(None, data, num_tasks, [LinearPrior() if prior is None else prior])


def joint_model(
    degree: Array | None, data: Observations, num_tasks: int, priors: Sequence[FunctionPrior]
) -> None:
    """`linear_model` with a prior for each latent function; a ``degree`` replaces theirs.

    Several functions share the degree, and their other sites start with their numbers: ``0/W``.
    """
    data.observe(*joint_effects(degree, data, num_tasks, priors))


def joint_effects(
    degree: Array | None, data: Observations, num_tasks: int, priors: Sequence[FunctionPrior]
) -> Effects:
    """The prior of `joint_model`."""
    if degree is None:
        degree = fixed_or_sampled("degree", priors[0].degree)
    if len(priors) == 1:
        return priors[0].sample(degree, data, num_tasks)
    by_function = []
    for number, prior in enumerate(priors):
        with handlers.scope(prefix=str(number)):
            by_function.append(prior.sample(degree, data, num_tasks))
    return Effects.stacked(by_function)


def sites_by_function(sites: SiteValues, num_functions: int) -> list[SiteValues]:
    """The sites of `joint_model`, as those of each of its latent functions."""
    return [
        {name.removeprefix(f"{number}/"): values for name, values in sites.items()}
        for number in range(num_functions)
    ]
