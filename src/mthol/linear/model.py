"""The multi-task linear model under the high-order prior, as a NumPyro model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from mthol.arrays import Floats, Mask, SiteValues
from mthol.distributions import HighOrderMatrixT
from mthol.distributions.quantities import Quantity, fixed_or_sampled
from mthol.linalg.precision import full_precision
from mthol.linear.observations import Observations
from mthol.linear.priors import DF
from mthol.trees import AnyArray

GRAND_INTERCEPT_SCALE = 5.0
#: The sample sites that are one number each, apart from the intercept.
SCALAR_SITES = ("degree", "scale", "mu_scale", "noise_level", "noise_spread")
ModelFunction = Callable[..., tuple[Array, ...] | None]


class LinearPrior(NamedTuple):
    """The prior of `linear_model`. The defaults suit standardised inputs and targets.

    Each of the first five fields is a fixed value, or a distribution, which makes it a sample site
    of the same name. MAP needs the scales fixed: their joint mode with ``W`` is at 0.

    Attributes
    ----------
    degree, scale
        Those of `HighOrderMatrixT`, for ``W``.
    mu_scale
        The standard deviation of the shared coefficients ``mu``.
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
    level_counts, group_scale
        The estimators' further groupings: their numbers of levels, and standard deviations.
    mu_shrunk : boolean array of shape (p,), optional
        The entries of ``mu`` that ``mu_scale`` governs; by default, all.
    mu_basis : array of shape (p, p), optional
        Maps ``mu`` to the shared coefficients, which correlates them.
    """

    degree: Quantity = 2.0
    scale: Quantity = 0.3
    mu_scale: Quantity = 1.0
    noise_level: Quantity = 0.5
    noise_spread: Quantity | None = None
    loadings: Floats | None = None
    task_loadings: Floats | float = 1.0
    mu_factors: Floats | float = 1.0
    grand_scale: float = GRAND_INTERCEPT_SCALE
    level_counts: tuple[int, ...] = ()
    group_scale: Quantity = 1.0
    mu_shrunk: Mask | bool = True
    mu_basis: Floats | None = None

    @full_precision
    def _shared(self, mu: AnyArray) -> AnyArray:
        """The ``(..., p)`` coefficients that the tasks share."""
        return mu if self.mu_basis is None else mu @ self.mu_basis.T

    @full_precision
    def _deviations(self, W: AnyArray) -> AnyArray:
        """The ``(..., p + 1, m)`` differences between the tasks' effects and the population's."""
        return (W if self.loadings is None else self.loadings @ W) * self.task_loadings

    def sample_effects(self, num_inputs: int, num_tasks: int) -> tuple[Array, ...]:
        """Sample the ``(p, m)`` coefficients, the intercepts, and any levels' effects."""
        mu_scale = fixed_or_sampled("mu_scale", self.mu_scale)
        mu_scale = jnp.where(self.mu_shrunk, mu_scale, 1.0) * self.mu_factors
        degree = fixed_or_sampled("degree", self.degree)
        scale = fixed_or_sampled("scale", self.scale)
        rank = num_inputs + 1 if self.loadings is None else self.loadings.shape[1]
        W = numpyro.sample("W", HighOrderMatrixT(rank, num_tasks, degree, DF, scale))
        deviations = jnp.asarray(self._deviations(W))
        coef = deviations[:-1]
        if num_inputs:
            mu = numpyro.sample("mu", dist.Normal(jnp.zeros(num_inputs), mu_scale).to_event(1))
            coef += self._shared(mu)[:, None]
        numpyro.deterministic("coef", coef)
        grand_intercept = numpyro.sample("grand_intercept", dist.Normal(0.0, self.grand_scale))
        intercept = numpyro.deterministic("intercept", grand_intercept + deviations[-1])
        if not self.level_counts:
            return coef, intercept
        group_scale = fixed_or_sampled("group_scale", self.group_scale)
        of_levels = dist.Normal(0.0, jnp.repeat(group_scale, np.array(self.level_counts)))
        return coef, intercept, numpyro.sample("level_effect", of_levels.to_event(1))

    def sample_noise(self, num_tasks: int) -> Array:
        """Sample each task's standard deviation."""
        noise = jnp.broadcast_to(fixed_or_sampled("noise_level", self.noise_level), (num_tasks,))
        if self.noise_spread is not None:
            spread = fixed_or_sampled("noise_spread", self.noise_spread)
            log_noise = numpyro.sample("log_noise", dist.Normal(jnp.log(noise), spread).to_event(1))
            noise = jnp.exp(log_noise)
        return numpyro.deterministic("noise", noise)

    def effects_at(self, sites: SiteValues) -> Floats:
        """The ``(..., m + 1, p + 1)`` effects at these values of the sample sites."""
        population = np.asarray(sites["grand_intercept"])[..., None]
        if "mu" in sites:
            population = np.concatenate([self._shared(sites["mu"]), population], axis=-1)
        of_tasks = population[..., None, :] + self._deviations(sites["W"]).mT
        return np.concatenate([of_tasks, population[..., None, :]], axis=-2)


class EffectsPrior(Protocol):
    """What a fitted model asks of its prior, of which `LinearPrior` is the one that fits use."""

    @property
    def degree(self) -> Quantity: ...
    def _replace(self, *, degree: Quantity) -> Self: ...
    def sample_effects(self, num_inputs: int, num_tasks: int) -> tuple[Array, ...]: ...
    def sample_noise(self, num_tasks: int) -> Array: ...
    def effects_at(self, sites: SiteValues) -> Floats: ...


def scale_prior() -> dist.Distribution:
    """On the scale of a ``W`` that the loadings have whitened."""
    return dist.LogNormal(-0.5, 1.5, validate_args=False)


def gram_log_prob(
    prior: HighOrderMatrixT, W: Array, added: Array | float = 0.0, longer: Array | None = None
) -> Array:
    """The density from the Gram matrix of ``W``'s shorter side, plus ``added``.

    It is quicker than an SVD, and accurate enough once the loadings have whitened ``W``. Any
    entries past ``longer`` on the other side are zeros that pad it.
    """
    wide = W if len(W) <= W.shape[1] else W.T
    eigenvalues = jnp.linalg.eigvalsh(wide @ wide.T + added)
    return prior._log_prob_at(jnp.log(jnp.abs(eigenvalues)), longer)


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
    prior = LinearPrior() if prior is None else prior
    effects = prior.sample_effects(data.num_inputs, num_tasks)
    data.observe(*effects, noise=prior.sample_noise(num_tasks) if data.has_noise else None)


def _effects_model(num_inputs: int, num_tasks: int, prior: EffectsPrior) -> tuple[Array, ...]:
    return prior.sample_effects(num_inputs, num_tasks)


def joint_model(
    degree: Array | None,
    data: Observations,
    num_tasks: int,
    priors: Sequence[EffectsPrior],
    rewrite: Callable[[ModelFunction, int], ModelFunction] = lambda model, _: model,
) -> None:
    """`linear_model` with a prior for each latent function; a ``degree`` replaces theirs.

    Several functions share the degree, and their other sites start with their numbers: ``0/W``.
    ``rewrite(model, number)`` may change the coordinates of each one's model.
    """
    if len(priors) == 1:
        prior = priors[0] if degree is None else priors[0]._replace(degree=degree)
        rewrite(linear_model, 0)(data, num_tasks, prior)
        return
    if degree is None:
        degree = fixed_or_sampled("degree", priors[0].degree)
    by_function = []
    for number, prior in enumerate(priors):
        model = rewrite(_effects_model, number)
        with handlers.scope(prefix=str(number)):
            by_function.append(model(data.num_inputs, num_tasks, prior._replace(degree=degree)))
    data.observe(*(jnp.stack(parts, -1) for parts in zip(*by_function, strict=True)), noise=None)


def sites_by_function(sites: SiteValues, num_functions: int) -> list[SiteValues]:
    """The sites of `joint_model`, as those of each of its latent functions."""
    return [
        {name.removeprefix(f"{number}/"): values for name, values in sites.items()}
        for number in range(num_functions)
    ]
