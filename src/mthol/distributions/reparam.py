"""A parameterisation of the high-order prior in which NUTS can move the degree and the scale."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.primitives import Messenger

from mthol.distributions.matrix_normal import HighOrderMatrixNormal
from mthol.distributions.matrix_t import HighOrderMatrixT
from mthol.distributions.spectral import power_and_spectrum, spectral_power
from mthol.linalg.precision import full_precision
from mthol.trees import T

#: What NumPyro passes to a handler for each site.
Message = dict[str, Any]
Prior = HighOrderMatrixT | HighOrderMatrixNormal


def sample_times(name: str, fn: dist.Distribution, factor: Array) -> Array:
    """Draw from a positive ``fn`` through a site that holds the draw times ``factor``."""
    # A shift in the logarithm leaves the support a constant, which Gibbs samplers require.
    exp = dist.transforms.ExpTransform
    stretch = [exp().inv, dist.transforms.AffineTransform(jnp.log(factor), 1.0), exp()]
    return numpyro.sample(name, dist.TransformedDistribution(fn, stretch)) / factor


def _unwrap(name: str, fn: dist.Distribution) -> Prior:
    """The high-order prior at a site, without the expansion that a plate gives it."""
    while isinstance(fn, dist.ExpandedDistribution):
        fn = fn.base_dist
    if not isinstance(fn, Prior):
        raise TypeError(
            f"Site {name!r} is a {type(fn).__name__}. Name a site that is a HighOrderMatrixT or a "
            "HighOrderMatrixNormal, and use a plate for several of them."
        )
    return fn


@full_precision
def _degree_one(name: str, prior: Prior, batch: tuple[int, ...]) -> Array:
    """Sample ``Z``, whose singular values are those of ``W`` to the power ``t``, from its parts."""

    def normal(part: str, *shape: int) -> Array:
        unit = dist.Normal().expand((*batch, *shape)).to_event(len(shape))
        return numpyro.sample(f"{name}_{part}", unit)

    if isinstance(prior, HighOrderMatrixNormal):
        return normal("normal", *prior.event_shape) @ prior.scale_tril.mT
    k, longer = sorted(prior.event_shape)
    df = jnp.broadcast_to(prior._bartlett_df, (*batch, k))
    ratio = numpyro.sample(f"{name}_diagonal", dist.Gamma(df / 2, df / 2).to_event(1))
    bartlett = jnp.sqrt(df * ratio)[..., None] * jnp.eye(k)
    if k > 1:
        below = normal("below", k * (k - 1) // 2)
        bartlett = bartlett.at[(..., *np.tril_indices(k, -1))].set(below)
    return prior._matrix_t(normal("normal", k, longer), bartlett)


class _Reached(Exception):
    """Ends a run of the model at a site, with that site's distribution."""

    def __init__(self, fn: dist.Distribution) -> None:
        super().__init__(fn)
        self.fn = fn


class _StopAt(Messenger):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "sample" and msg["name"] == self.name:
            raise _Reached(msg["fn"])


class _NonCentered(Messenger):
    """Makes the matrix, and its scale where it can, deterministic. ``run`` calls the model."""

    def __init__(self, run: Callable[[], object], site: str, scale: str | None) -> None:
        super().__init__()
        self.run, self.site, self.scale = run, site, scale
        #: The values of the sites so far.
        self.seen: dict[str, Array] = {}
        #: ``Z``, once it is sampled.
        self.z: Array | None = None

    def _look_ahead(self) -> dist.Distribution | None:
        """The distribution that the model is about to give the matrix."""
        try:
            with handlers.block(), handlers.seed(rng_seed=0), _StopAt(self.site):
                handlers.substitute(self.run, self.seen)()
        except _Reached as reached:
            return reached.fn
        return None

    def _scale(self, fn: dist.Distribution) -> Array | None:
        """The scale, by way of a site for the size of ``W``; None to leave its site as it is."""
        # Sampling the size of W in place of its scale stops a move in the degree from rescaling it.
        ahead = self._look_ahead()
        if self.z is not None or not isinstance(ahead, HighOrderMatrixT):
            return None
        positive = any(fn.support is c for c in (constraints.positive, constraints.nonnegative))
        if ahead.batch_shape or fn.shape() or not positive:
            return None
        self.z = _degree_one(self.site, ahead, ())
        _, spectrum = power_and_spectrum(self.z, 1 / ahead.degree)
        size = jnp.sqrt(jnp.exp(spectrum / ahead.degree).mean())
        return sample_times(f"{self.site}_size", fn, size)

    def _matrix(self, fn: dist.Distribution) -> Array:
        prior = _unwrap(self.site, fn)
        if self.z is None:
            self.z = _degree_one(self.site, prior, fn.batch_shape)
        unit = prior._unit[..., None, None] if isinstance(prior, HighOrderMatrixT) else 1.0
        return prior.loc + unit * spectral_power(self.z, 1 / prior.degree)

    def process_message(self, msg: Message) -> None:
        if msg["type"] != "sample" or msg["is_observed"] or msg["value"] is not None:
            return
        rule = {self.scale: self._scale, self.site: self._matrix}.get(msg["name"])
        value = None if rule is None else rule(msg["fn"])
        if value is not None:
            for key in set(msg) - {"name", "cond_indep_stack"}:
                del msg[key]
            msg.update(type="deterministic", value=value)

    def postprocess_message(self, msg: Message) -> None:
        if msg["type"] in ("sample", "param", "deterministic"):
            self.seen[msg["name"]] = msg["value"]


def reparameterize(
    model: Callable[..., T], site: str = "W", scale: str | None = "scale"
) -> Callable[..., T]:
    """Return the same model, in coordinates that suit NUTS when each task has little data.

    The matrix becomes a deterministic site, made by the spectral map from a standard normal and a
    Bartlett factor of ``Ω``. If the scale has a prior on the positive numbers, NUTS moves the
    size of the matrix in its place; for that to help, sample the degree before the scale. The
    joint distribution of the original sites is unchanged.

    Parameters
    ----------
    model : callable
    site : str, default "W"
        The site that is a `HighOrderMatrixT` or a `HighOrderMatrixNormal`.
    scale : str or None, default "scale"
        The site that holds its scale, if the model has one.

    Examples
    --------
    >>> import jax
    >>> def model():
    ...     degree = numpyro.sample("degree", dist.LogNormal(0.7, 0.5))
    ...     scale = numpyro.sample("scale", dist.HalfNormal())
    ...     numpyro.sample("W", HighOrderMatrixT(3, 8, degree, scale=scale))
    >>> kernel = numpyro.infer.NUTS(reparameterize(model))
    >>> mcmc = numpyro.infer.MCMC(kernel, num_warmup=20, num_samples=20, progress_bar=False)
    >>> mcmc.run(jax.random.key(0))
    >>> mcmc.get_samples()["W"].shape
    (20, 3, 8)
    """

    @wraps(model)
    def reparameterized(*args: object, **kwargs: object) -> T:
        run = partial(model, *args, **kwargs)
        handler = _NonCentered(run, site, scale)
        with handler:
            result = run()
        if handler.z is None and site in handler.seen:
            raise ValueError(
                f"Site {site!r} already has a value: it is observed, or inside scan. For scan, "
                "pass the step function to reparameterize, in place of the model."
            )
        if handler.z is None:
            raise ValueError(
                f"The model samples no site named {site!r}. Its sites: {', '.join(handler.seen)}."
            )
        return result

    return reparameterized
