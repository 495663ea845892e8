"""What a family of targets provides, and the defaults that make a new one short."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.optimize
from jax import Array
from jax.typing import ArrayLike
from scipy.special import logsumexp

from mthol.arrays import Floats, Integers, Mask
from mthol.likelihoods import predictive, quadrature
from mthol.likelihoods.mixtures import Latent, spaced
from mthol.programs import program
from mthol.rows import Rows
from mthol.trees import Node

Size = Literal["exposure", "trials", "noise"] | None
# A row's curvature stays positive, since its inverse is a variance.
_LEAST_CURVATURE = 1e-9


def is_number(value: object) -> bool:
    """Whether a parameter is one finite, real number."""
    array = np.asarray(value)
    return array.size == 1 and array.dtype.kind in "iuf" and bool(np.isfinite(array).all())


class Likelihood(Node):
    """The distribution of a target given its latent value ``f``.

    A family needs only `distribution`. Its parameters are annotated fields. One that is None is
    learned, under its prior in `priors`; and one that is a distribution, under that. Every other
    method has a default.

    Examples
    --------
    >>> class Geometric(Likelihood):
    ...     size_is = "exposure"
    ...
    ...     def distribution(self, f, size):
    ...         return dist.GeometricLogits(-f - jnp.log(size))
    >>> round(float(Geometric().distribution(0.0, 2.0).mean), 3)
    2.0
    """

    #: What each row's ``size`` is: its value in the estimator's ``exposure_column`` or
    #: ``trials_column``, or its task's learned noise, for a family with the location ``f`` and the
    #: scale ``size``. Otherwise it is 1.
    size_is: ClassVar[Size] = None
    #: Whether the log likelihood is concave in ``f``, which allows a GP expectation propagation.
    is_log_concave: ClassVar[bool] = False
    #: A bound on `curvature`, which then bounds a site's precision however rough its integral.
    most_curvature: ClassVar[float] = np.inf
    #: Whether the latent values integrate out exactly.
    is_conjugate: ClassVar[bool] = False
    #: The name of a family that has a parameter for what `misfit` looks for.
    wider: ClassVar[str | None] = None
    #: Whether the mean of one trial is a probability or a proportion.
    has_odds: ClassVar[bool] = False
    #: The rule that `invalid` checks, for a message.
    rule: ClassVar[str] = "in the support of its distribution"
    #: For a plot's axis.
    latent_name: ClassVar[str] = "latent value"

    def distribution(self, f: Array, size: Array) -> dist.Distribution:
        """The targets' distribution. The arguments and the fields broadcast together."""
        raise NotImplementedError(f"{type(self).__name__} must define distribution(f, size).")

    def priors(self) -> dict[str, dist.Distribution]:
        """The prior of each field that can be learned."""
        return {}

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row's latent value."""
        return ()

    @property
    def num_functions(self) -> int:
        """How many numbers one row's latent value holds."""
        return max(self.shape, default=1)

    @property
    def has_noise(self) -> bool:
        return self.size_is == "noise"

    @property
    def has_log_link(self) -> bool:
        return self.size_is == "exposure"

    @property
    def is_additive(self) -> bool:
        """Whether a target is its latent value plus noise."""
        return self.has_noise and not self.has_log_link

    @property
    def is_in_logs(self) -> bool:
        """Whether a target's logarithm is its latent value plus noise."""
        return self.has_noise and self.has_log_link

    @property
    def is_discrete(self) -> bool:
        """Whether `log_prob` is of a probability, and not of a density."""
        f, size = jnp.zeros((1, *self.shape)), jnp.ones(1)
        return not self.has_noise and self.at_free(self.start()).distribution(f, size).is_discrete

    def require_noise(self, what: str) -> None:
        if not self.has_noise:
            raise ValueError(
                f"{what} needs a likelihood with noise, 'gaussian' or 'student_t', and "
                f"{type(self).__name__} has none. Leave it out."
            )

    def sized(self, latent: Latent, rows: Rows) -> Latent:
        """``latent`` with the rows' exposures or trials, or with the known part of their noise."""
        size = rows.total_noise(latent.size) if self.has_noise else rows.size
        return latent._replace(size=np.broadcast_to(size, latent.mean.shape[:2]))

    @property
    def latent_scale(self) -> float:
        """A half-normal prior on the standard deviation of a GP's latent functions.

        Without it, Laplace's evidence drifts to huge variances, where it is at its worst.
        """
        return np.inf if self.has_noise else 5.0

    # The parameters.

    def require_valid(self) -> None:
        """Before a fit: refuse a fixed parameter under which nothing can be predicted."""

    def is_fixed(self, name: str) -> bool:
        """Whether this parameter has a value, and is not to be learned."""
        return not isinstance(getattr(self, name), dist.Distribution | None)

    def require_within(self, name: str, low: float, high: float) -> None:
        """Refuse a fixed parameter that is not strictly between these."""
        value = getattr(self, name)
        if self.is_fixed(name) and not (is_number(value) and low < np.asarray(value) < high):
            below = f" and below {high:g}" if np.isfinite(high) else ""
            raise ValueError(
                f"{type(self).__name__}'s {name} must be a finite number above {low:g}{below}, not "
                f"{value!r}. Correct it, or leave it out to learn it."
            )

    def learned_priors(self) -> dict[str, dist.Distribution]:
        """The priors of the fields that are to be learned."""
        return {
            name: default if getattr(self, name) is None else getattr(self, name)
            for name, default in self.priors().items()
            if not self.is_fixed(name)
        }

    @property
    def sites(self) -> list[str]:
        """The NumPyro sites of the parameters to learn."""
        return [f"y_{name}" for name in self.learned_priors()]

    def free_priors(self) -> dict[str, dist.Distribution]:
        """Their priors on an unconstrained scale, where a mode cannot lie at the support's edge."""
        return {
            f"y_{name}_free": dist.TransformedDistribution(
                prior.to_event(len(prior.batch_shape)), dist.biject_to(prior.support).inv
            )
            for name, prior in self.learned_priors().items()
        }

    def start(self) -> dict[str, Floats]:
        """The unconstrained values that a search starts from."""
        return {name: np.zeros(prior.shape()) for name, prior in self.free_priors().items()}

    def constrain(self, free: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The values of the `sites`, from the unconstrained ones."""
        return {
            f"y_{name}": dist.biject_to(prior.support)(free[f"y_{name}_free"])
            for name, prior in self.learned_priors().items()
        }

    def sample(self) -> dict[str, Array]:
        """In a NumPyro model: sample the unconstrained values, and return the `sites`."""
        return self.constrain({k: numpyro.sample(k, fn) for k, fn in self.free_priors().items()})

    def at(self, sites: Mapping[str, ArrayLike]) -> Self:
        """With the learned parameters at the values of their `sites`."""
        return self._replace(**{name: sites[f"y_{name}"] for name in self.learned_priors()})

    def at_free(self, free: Mapping[str, ArrayLike]) -> Self:
        return self.at(self.constrain(free))

    def over(self, draws: Mapping[str, Floats], chosen: Integers) -> Self:
        """With the chosen draws of the parameters, shaped to broadcast with a `Latent`."""
        return self.at({name: draws[name][chosen, None] for name in self.sites})

    # The targets.

    def invalid(self, y: Floats, size: Floats) -> Mask:
        """The targets that break the `rule`."""
        at_start = self.at_free(self.start()).distribution(jnp.zeros(len(y)), jnp.asarray(size))
        return ~np.asarray(at_start.support(y))

    def as_latent(self, rows: Rows) -> Rows:
        """For a family with noise: the rows on the scale where that adds to the latent values."""
        return rows

    def tamed(self, y: Floats, task: Integers) -> Floats:
        """The targets as they should count in standardising them, for a family with noise."""
        return y

    def level(self, y: Floats, weight: Floats, size: Floats) -> Floats:
        """The one latent value that best fits all the rows, under a wide prior."""
        rows = spaced(len(y), 4096, repeat=True)
        family = self.at_free(self.start())
        row_weight = weight[rows] * len(y) / len(rows)

        def loss(f: float) -> float:
            """Minus the log posterior, under the prior Normal(0, 10)."""
            log_likelihood = _log_likelihood(np.float64(f), family, y[rows], row_weight, size[rows])
            return f**2 / 200 - float(log_likelihood)

        return np.asarray(scipy.optimize.minimize_scalar(loss, bounds=(-40, 40)).x)

    def origin(self, y: Floats, weight: Floats, size: Floats) -> Floats:
        """The latent value that the models count from."""
        return self.level(y, weight, size)

    # Fitting.

    def log_prob(self, y: Array, f: Array, size: Array) -> Array:
        return self.distribution(f, size).log_prob(y)

    def gradient(self, y: Array, f: Array, size: Array) -> Array:
        """Each row's derivative of `log_prob` in ``f``."""
        return jax.grad(lambda f: self.log_prob(y, f, size).sum())(f)

    def curvature(self, y: Array, f: Array, size: Array) -> Array:
        """Minus the second derivative in ``f``, or a stand-in where that is not positive."""
        _, second_derivative = jax.jvp(
            lambda f: self.gradient(y, f, size), (f,), (jnp.ones_like(f),)
        )
        return jnp.maximum(-second_derivative, _LEAST_CURVATURE)

    def peak(self, y: Array, mean: Array, variance: Array, size: Array) -> tuple[Array, Array]:
        """Where the likelihood times a normal peaks, as a distance from its mean; and how wide."""
        offset = quadrature.tilted_mode(lambda f: self.gradient(y, f, size), mean, variance)
        return offset, jax.lax.rsqrt(1 / variance + self.curvature(y, mean + offset, size))

    def log_mass(self, y: Array, mean: Array, variance: Array, size: Array) -> Array:
        """``log E[p(y | f)]`` for a normal ``f``. Its derivatives give the tilted moments."""
        variance = jnp.maximum(variance, 1e-200)
        held, *held_arguments = jax.lax.stop_gradient((self, y, mean, variance, size))
        offset, width = held.peak(*held_arguments)
        log_prob = partial(self.log_prob, y, size=size)
        return quadrature.log_integral(log_prob, mean, variance, offset, width)

    def centered(self, f: Array) -> Array:
        """``f`` without any part that the likelihood ignores."""
        return f

    def first_sites(self, y: Array) -> tuple[Array, Array] | None:
        """The precisions and shifts that expectation propagation starts from, if they are fixed."""
        return None

    def sharpen(self, y: Floats, weight: Floats, left_out: Latent) -> tuple[float, float] | None:
        """The least leave-one-out loss under a `Latent`'s ``sharpness``, and that sharpness.

        None, if the family's predictions are not calibrated so.
        """
        return None

    def misfit(self, y: Floats, weight: Floats, left_out: Callable[[], Latent]) -> str | None:
        """A warning, if each row's prediction from the others shows that the family is wrong."""
        return None

    # Predicting. Learned fields have a first axis of draws, from `over`.

    def mean(self, f: Array, size: Array) -> Array:
        """What is predicted at ``f``: the target's mean, or the classes' probabilities."""
        return self.distribution(f, size).mean

    def draw(self, f: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        """A target for each of ``(draws, rows)`` latent values."""
        return predictive.draw(self, f, size, rng)

    def log_probs(self, y: Floats, f: Floats, size: Floats) -> Floats:
        """`log_prob` at each of ``(draws, rows)`` latent values."""
        return predictive.log_masses(self, y, f, None, size)

    def log_masses(self, y: Floats, latent: Latent) -> Floats:
        """`log_mass` for each draw and row."""
        variance = latent.variance if latent.variance.any() else None
        return predictive.log_masses(self, y, latent.mean, variance, latent.size)

    def log_density(self, y: Floats, latent: Latent) -> Floats:
        """Each target's log density, with the latent value and the draws integrated out."""
        return logsumexp(self.log_masses(y, latent), 0) - np.log(len(latent.mean))

    def moments(self, latent: Latent) -> Floats:
        """Each row's mean, the variance of that mean, and the mean variance about it."""
        return predictive.moments(self, latent)

    def quantiles(self, latent: Latent, tails: Floats) -> Floats:
        """``(tails, rows)`` quantiles of the target, from 2,048 draws."""
        return predictive.sampled_quantiles(self, latent, tails, of_targets=True)

    def mean_quantiles(self, latent: Latent, tails: Floats) -> Floats:
        """``(tails, rows)`` quantiles of its `mean`, which is monotone in ``f``."""
        if len(latent.mean) > 1:
            return predictive.sampled_quantiles(self, latent, tails, of_targets=False)
        size = latent.size.repeat(len(tails), 0)
        return np.sort(predictive.means(self, latent.quantiles(tails), size), axis=0)


@program()
def _log_likelihood(f: Array, family: Likelihood, y: Array, weight: Array, size: Array) -> Array:
    """Of all the rows, at one latent value."""
    return weight @ family.log_prob(y, jnp.full(y.shape, f), size)
