"""The multi-task linear model under the high-order prior."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers
from scipy.special import digamma

from mthol.arrays import Floats, Mask
from mthol.distributions import HighOrderMatrixT
from mthol.distributions.quantities import Quantity, fixed_or_sampled
from mthol.linalg.precision import full_precision
from mthol.linear.observations import Observations
from mthol.trees import AnyArray

GRAND_INTERCEPT_SCALE, _DF = 5.0, 3.0
T = TypeVar("T", float, Array)
Model = Callable[..., tuple[Array, ...] | None]


class LinearPrior(NamedTuple):
    """The prior of `linear_model`. The defaults suit standardised inputs and targets.

    Each of the first six fields is a fixed value, or a distribution, which makes it a sample site
    of the same name. MAP needs the scales fixed: their joint mode with ``W`` is at 0.

    Attributes
    ----------
    degree, scale
        Those of `HighOrderMatrixT`, for ``W``.
    mu_scale
        The standard deviation of the shared coefficients ``mu``.
    intercept_scale
        The standard deviation of the tasks' intercepts about their mean.
    noise_level
        The noise's standard deviation: one, or one per task. Unused with `BernoulliRows`.
    noise_spread
        If given, each task's ``noise`` is ``LogNormal(log noise_level, noise_spread)``.
    loadings : array of shape (p, d), optional
        Maps the rows of ``W`` to the inputs. A row of zeros makes an input's coefficient shared.
    task_loadings : array of shape (m,) or (m, m), optional
        Multiplies ``W`` on the right; a vector stands for a diagonal matrix.
    mu_factors : array of shape (p,), optional
        Multiplies ``mu_scale``.
    intercept_loadings : array of shape (d,), optional
        Makes the intercepts a further row of ``loadings``, correlated with the slopes.
        ``intercept_scale`` is then unused.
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
    intercept_scale: Quantity = 1.0
    noise_level: Quantity = 0.5
    noise_spread: Quantity | None = None
    loadings: Floats | None = None
    task_loadings: Floats | float = 1.0
    mu_factors: Floats | float = 1.0
    intercept_loadings: Floats | None = None
    grand_scale: float = GRAND_INTERCEPT_SCALE
    level_counts: tuple[int, ...] = ()
    group_scale: Quantity = 1.0
    mu_shrunk: Mask | bool = True
    mu_basis: Floats | None = None

    @full_precision
    def shared(self, mu: AnyArray) -> AnyArray:
        """The ``(..., p)`` coefficients that the tasks share."""
        return mu if self.mu_basis is None else mu @ self.mu_basis.T

    def rank(self, num_inputs: int) -> int:
        """The rows of ``W``."""
        return num_inputs if self.loadings is None else self.loadings.shape[1]

    @full_precision
    def deviations(self, W: AnyArray) -> AnyArray:
        """The ``(..., p, m)`` differences between the tasks' coefficients and ``mu``."""
        W = W if self.loadings is None else self.loadings @ W
        right = self.task_loadings
        return W * right if isinstance(right, float) or jnp.ndim(right) != 2 else W @ right

    def intercept_deviations(self, W: AnyArray) -> AnyArray:
        assert self.intercept_loadings is not None
        return self._replace(loadings=self.intercept_loadings[None]).deviations(W)[..., 0, :]


def scale_prior() -> dist.Distribution:
    """On the scale of a ``W`` that the evidence's loadings have whitened."""
    return dist.LogNormal(-0.5, 1.5, validate_args=False)


def typical_size(d: int, m: int, degree: T) -> T:
    """The size of an entry of ``W`` at scale 1: its singular values' expected geometric mean."""
    (k, K), below = sorted((d, m)), np.arange(min(d, m))
    gaps = digamma((K - below) / 2) - digamma((_DF + below) / 2)
    return float((_DF + k - 1) / K * np.exp(gaps.mean())) ** (0.5 / degree)


def gram_log_prob(
    fn: HighOrderMatrixT, W: Array, added: Array | float = 0.0, longer: Array | None = None
) -> Array:
    """The density from the Gram matrix of ``W``'s shorter side, plus ``added``.

    It is quicker than an SVD, and accurate enough once the loadings have whitened ``W``. Any
    entries past ``longer`` on the other side are zeros that pad it.
    """
    short = W if len(W) <= W.shape[1] else W.T
    return fn._log_prob_at(jnp.log(jnp.abs(jnp.linalg.eigvalsh(short @ short.T + added))), longer)


def _effects(p: int, num_tasks: int, prior: LinearPrior) -> tuple[Array, ...]:
    """Sample the ``(p, m)`` coefficients, the intercepts, and any levels' effects."""
    mu_scale = fixed_or_sampled("mu_scale", prior.mu_scale)
    mu_scale = jnp.where(prior.mu_shrunk, mu_scale, 1.0) * prior.mu_factors
    degree = fixed_or_sampled("degree", prior.degree)
    scale = fixed_or_sampled("scale", prior.scale)
    coef = jnp.zeros((p, num_tasks))
    if d := prior.rank(p):
        W = numpyro.sample("W", HighOrderMatrixT(d, num_tasks, degree, _DF, scale))
        coef += prior.deviations(W)
    if p:
        mu = numpyro.sample("mu", dist.Normal(jnp.zeros(p), mu_scale).to_event(1))
        coef += prior.shared(mu)[:, None]
    numpyro.deterministic("coef", coef)

    apart = prior.intercept_loadings is None
    between = fixed_or_sampled("intercept_scale", prior.intercept_scale) if apart else None
    grand = numpyro.sample("grand_intercept", dist.Normal(0.0, prior.grand_scale))
    if apart:
        each = dist.Normal(jnp.full(num_tasks, grand), between)
        intercept = numpyro.sample("intercept", each.to_event(1))
    else:
        intercept = numpyro.deterministic("intercept", grand + prior.intercept_deviations(W))
    if not prior.level_counts:
        return coef, intercept
    scales = jnp.repeat(
        fixed_or_sampled("group_scale", prior.group_scale), np.array(prior.level_counts)
    )
    return coef, intercept, numpyro.sample("level_effect", dist.Normal(0.0, scales).to_event(1))


def effects_of(sites: dict[str, Floats], prior: LinearPrior) -> Floats:
    """Effects, ``(..., m + 1, p + 1)``, from draws of the model's sites."""
    grand = sites["grand_intercept"]
    own = (
        sites["intercept"]
        if "intercept" in sites
        else grand[..., None] + prior.intercept_deviations(sites["W"])
    )
    effects = np.zeros(
        (*grand.shape, own.shape[-1] + 1, sites["mu"].shape[-1] + 1 if "mu" in sites else 1)
    )
    effects[..., :-1, -1], effects[..., -1, -1] = own, grand
    if "mu" in sites:
        effects[..., :-1] = prior.shared(sites["mu"])[..., None, :]
    if "W" in sites:
        effects[..., :-1, :-1] += prior.deviations(sites["W"]).mT
    return effects


def linear_model(data: Observations, num_tasks: int, prior: LinearPrior | None = None) -> None:
    """Linear or logistic regression for each task, with coefficients ``mu + W[:, task]``.

    The sample sites are ``mu``, ``W``, ``grand_intercept``, ``intercept`` and whatever the prior
    leaves open. The deterministic site ``coef`` is ``(p, m)``.

    Parameters
    ----------
    data : GaussianRows, GaussianStatistics or BernoulliRows
    num_tasks : int
    prior : LinearPrior, optional

    Examples
    --------
    >>> import jax
    >>> from mthol.models import GaussianRows
    >>> rows = GaussianRows(X=jnp.ones((4, 3)), task=jnp.array([0, 0, 1, 1]))
    >>> draws = numpyro.infer.Predictive(linear_model, num_samples=5)(jax.random.key(0), rows, 2)
    >>> draws["coef"].shape, draws["y"].shape
    ((5, 3, 2), (5, 4))
    """
    prior = LinearPrior() if prior is None else prior
    effects = _effects(data.num_inputs, num_tasks, prior)
    data.observe(*effects, **({"noise": _noise(num_tasks, prior)} if data.has_noise else {}))


def _noise(num_tasks: int, prior: LinearPrior) -> Array:
    noise = jnp.broadcast_to(fixed_or_sampled("noise_level", prior.noise_level), (num_tasks,))
    if prior.noise_spread is not None:
        spread = fixed_or_sampled("noise_spread", prior.noise_spread)
        noise = jnp.exp(
            numpyro.sample("log_noise", dist.Normal(jnp.log(noise), spread).to_event(1))
        )
    return numpyro.deterministic("noise", noise)


def joint_model(
    degree: Array | None,
    data: Observations,
    num_tasks: int,
    priors: Sequence[LinearPrior],
    rewrite: Callable[[Model, int], Model] = lambda model, _: model,
) -> None:
    """`linear_model` with a prior for each latent function; a ``degree`` replaces theirs.

    Several functions share the degree, and their other sites start with their numbers: ``0/W``.
    ``rewrite(model, number)`` may change the coordinates of each one's model.
    """
    if len(priors) == 1:
        prior = priors[0] if degree is None else priors[0]._replace(degree=degree)
        rewrite(linear_model, 0)(data, num_tasks, prior)
        return
    degree, each = fixed_or_sampled("degree", priors[0].degree) if degree is None else degree, []
    for number, prior in enumerate(own._replace(degree=degree) for own in priors):
        with handlers.scope(prefix=str(number)):
            each.append(rewrite(_effects, number)(data.num_inputs, num_tasks, prior))
    data.observe(*(jnp.stack(parts, -1) for parts in zip(*each, strict=True)))


def of_function(sites: dict[str, Floats], count: int) -> list[dict[str, Floats]]:
    """The sites of `joint_model`, as those of each of its latent functions."""
    return [{name.removeprefix(f"{k}/"): x for name, x in sites.items()} for k in range(count)]
