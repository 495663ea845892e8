"""An estimator's model as a NumPyro model, with its data, to sample or to simulate."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer import MCMC, init_to_feasible, log_likelihood

from mthol.arrays import Floats, SiteValues
from mthol.fitted import arviz
from mthol.fitted.export import Export, coordinates
from mthol.inference.numerics import numerics
from mthol.inference.nuts import Chains
from mthol.likelihoods import Likelihood
from mthol.rows import Rows
from mthol.tables.schema import Schema

# The prior's tails reach latent values whose exponentials overflow.
MOST_PRIOR_LATENT = 30.0


class LatentValues(NamedTuple):
    """Those of the training rows, in the user's units and on the scale of the link."""

    f: Array
    #: Each row's standard deviation, if the likelihood has noise; else its exposure or its trials.
    size: Array


class PriorModel(ABC):
    """A model before any fit. ``rows`` are the training rows, with ``y`` in the user's units."""

    def __init__(self, schema: Schema, likelihood: Likelihood, rows: Rows) -> None:
        self.schema = schema
        self.likelihood = likelihood
        self.rows = rows

    @abstractmethod
    def latent(self) -> LatentValues:
        """Sample the sites of the latent values' prior. The likelihood's own are left out."""

    @abstractmethod
    def variables(self, draws: SiteValues) -> tuple[SiteValues, dict[str, list[str]]]:
        """From draws of those sites, the variables that a user sees, and their axes' names."""

    @property
    def input_names(self) -> list[str]:
        return self.schema.column_names

    def _draw(self, key: Array) -> tuple[dict[str, Array], LatentValues]:
        with handlers.seed(rng_seed=key), handlers.trace() as trace:
            latent, parameters = self.latent(), self.likelihood.sample()
        return {name: site["value"] for name, site in trace.items()} | parameters, latent

    def simulate(self, count: int, rng: np.random.Generator) -> Any:
        """ArviZ's groups of the prior, of its targets, and of the observed ones."""
        family = self.likelihood
        keys = jax.random.split(jax.random.key(rng.integers(2**31)), count)
        draws, (f, size) = jax.device_get(jax.jit(lambda x: jax.lax.map(self._draw, x))(keys))
        reach = np.inf if family.is_additive else MOST_PRIOR_LATENT
        y = family.over(draws, np.arange(count)).draw(f.clip(-reach, reach), size, rng)
        variables, dims = self.variables(draws)
        kind = float if self.schema.classes is None else int
        groups = {
            "prior": {name: values[None] for name, values in variables.items()},
            "prior_predictive": {"y": y.astype(kind)[None]},
            "observed_data": {"y": self.rows.y.astype(kind)},
        }
        labels = coordinates(self.schema, self.input_names)
        return arviz.from_groups(groups, labels, dims | {"y": ["row"]}, {})


class NumPyroModel(ABC):
    """What ``to_numpyro`` gives. It needs JAX's 64-bit flag.

    Attributes
    ----------
    y : array
        The targets in their own units, or their classes' positions.
    positions : array
        The place of each of those rows in the table that was fitted.
    """

    def __init__(self, rows: Rows) -> None:
        self.y = rows.y
        self.positions = rows.position

    @abstractmethod
    def _model(self) -> None: ...

    @abstractmethod
    def _latent(self) -> LatentValues: ...

    @abstractmethod
    def _unconstrained_start(self) -> Mapping[str, Floats]:
        """The sites at the mode, where they are not 0."""

    @abstractmethod
    def _export(self, chains: Chains) -> Export: ...

    @staticmethod
    def _require_x64() -> None:
        if not jax.enable_x64.value:
            raise RuntimeError("This model needs 64-bit numbers. Call numpyro.enable_x64() first.")

    def model(self) -> None:
        """The estimator's own model, with its data. Give it to any of NumPyro's samplers."""
        self._require_x64()
        self._model()

    def latent(self) -> LatentValues:
        """Within your own model: sample the same prior, and return ``f`` and ``size`` by row."""
        self._require_x64()
        return self._latent()

    def _sites(self) -> dict[str, Any]:
        sites: dict[str, Any] = {}
        with numerics(0):
            for model in (self._latent, self._model):
                feasible = handlers.substitute(
                    handlers.seed(model, 0), substitute_fn=init_to_feasible
                )
                sites |= handlers.trace(feasible).get_trace()
        return sites

    @property
    def start(self) -> SiteValues:
        """The sample sites near the posterior's centre, for ``init_to_value``."""
        free, start = self._unconstrained_start(), {}
        for name, site in self._sites().items():
            if site["type"] == "sample" and not site["is_observed"]:
                with numerics(0):
                    constrain = biject_to(site["fn"].support)
                    shape = constrain.inverse_shape(np.shape(site["value"]))
                    start[name] = np.asarray(constrain(np.zeros(shape) + free.get(name, 0.0)))
        return start

    def _own_likelihoods(self, mcmc: MCMC, arguments: tuple[object, ...]) -> SiteValues:
        """Those of the observed sites that have a value for each row."""
        draws = mcmc.get_samples(group_by_chain=True)
        with numerics():
            sites = log_likelihood(mcmc.sampler.model, draws, *arguments, batch_ndims=2)
        return {name: np.asarray(x) for name, x in sites.items() if x.shape[2:] == self.y.shape}

    def to_arviz(self, mcmc: MCMC, *arguments: object, pointwise: bool = True) -> Any:
        """A run's draws, under the labels and in the units of the estimator's ``to_arviz``.

        A model of your own adds its further sites, and has its own log likelihood. ``arguments``
        are those that it was run with.
        """
        draws = jax.device_get(mcmc.get_samples(group_by_chain=True))
        statistics = jax.device_get(mcmc.get_extra_fields(group_by_chain=True))
        export = self._export(Chains(draws, statistics))
        if mcmc.sampler.model == self.model:
            return export.to_arviz(pointwise)
        ours = self._sites()
        more = {"posterior": {name: x for name, x in draws.items() if name not in ours}}
        if pointwise:
            more["log_likelihood"] = self._own_likelihoods(mcmc, arguments)
        return export.to_arviz(False, more)
