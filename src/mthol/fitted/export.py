"""A fit as ArviZ's groups, in the user's units."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from numpyro import handlers

from mthol.arrays import Floats, SiteValues
from mthol.fitted import arviz
from mthol.fitted.fit import Fit
from mthol.inference.numerics import numerics
from mthol.inference.run import Run
from mthol.inference.static import Arguments
from mthol.programs import program
from mthol.rows import Rows
from mthol.tables.schema import Schema

_PRIOR_DRAWS = 500
_GROUPS_OF_TARGETS = ("observed_data", "posterior_predictive", "prior_predictive")


@program("model")
def _prior_sites(
    model: Callable[..., object], arguments: Arguments, key: Array
) -> dict[str, Array]:
    degrees, model_arguments = arguments.unpack()

    def one_draw(key: Array) -> dict[str, Array]:
        degree_key, model_key = jax.random.split(key)
        degree = None if degrees is None else jax.random.choice(degree_key, degrees)
        trace = handlers.trace(handlers.seed(model, model_key)).get_trace(degree, *model_arguments)
        sites = {name: site["value"] for name, site in trace.items() if site["type"] != "plate"}
        return sites if degree is None else sites | {"degree": degree}

    return jax.lax.map(one_draw, jax.random.split(key, _PRIOR_DRAWS))


def coordinates(schema: Schema, input_names: list[str]) -> dict[str, ArrayLike]:
    """The labels along each axis."""
    classes = {} if schema.classes is None else {"class": schema.classes}
    return {"task": schema.tasks, "other_task": schema.tasks, "input": input_names, **classes}


class Export(ABC):
    """An engine gives its variables, along a first axis of draws. This class lays out the groups.

    ``rows`` are the training rows, with their targets in the user's units. ``numerics_size`` is
    the argument of `numerics` under which the engine works.
    """

    def __init__(self, fit: Fit, run: Run, rows: Rows, numerics_size: float) -> None:
        self.fit = fit
        self.run = run
        self.rows = rows
        self.numerics_size = numerics_size
        self.rng = np.random.default_rng(0)

    @abstractmethod
    def posterior(self) -> SiteValues:
        """The chains one after another; or the mode, as one draw."""

    @abstractmethod
    def prior(self) -> SiteValues: ...

    @abstractmethod
    def log_likelihood(self) -> Floats:
        """``(draws, rows)``: each row's, times its weight."""

    @abstractmethod
    def posterior_predictive(self) -> Floats:
        """``(draws, rows)`` new targets at the training rows."""

    def prior_predictive(self) -> Floats | None:
        """The same from the prior, if the engine can draw them."""
        return None

    def log_prior(self) -> SiteValues:
        """The log density of each draw under each top-level prior, if the engine gives them."""
        return {}

    @abstractmethod
    def dims(self) -> dict[str, list[str]]:
        """The names of each variable's axes."""

    def attrs(self) -> dict[str, str | int]:
        return {}

    def require_rows(self, what: str, alternative: str = "") -> None:  # noqa: B027
        """Refuse ``what`` if the fit does not hold its training rows."""

    def sample_prior(self, model: Callable[..., object], *arguments: object) -> SiteValues:
        """Draws of the sites of ``model(degree, *arguments)``.

        If NUTS chose among several degrees, each draw gets one of them. Otherwise it gets None.
        """
        degrees = np.array(self.run.degree) if isinstance(self.run.degree, tuple) else None
        key = jax.random.key(self.rng.integers(2**31))
        return jax.device_get(_prior_sites(model, Arguments.of((degrees, arguments)), key))

    def _by_chain(self, draws: Floats) -> Floats:
        return draws.reshape(self.run.num_chains, -1, *draws.shape[1:])

    def log_likelihood_by_chain(self) -> Floats:
        """``(chains, draws, rows)``."""
        self.require_rows("Comparing models by their log likelihood")
        with numerics(self.numerics_size):
            return self._by_chain(self.log_likelihood())

    def _pointwise_groups(self) -> dict[str, dict[str, np.ndarray]]:
        self.require_rows("to_arviz", " Or leave them out, with to_arviz(pointwise=False).")
        groups = {
            "log_likelihood": {"y": self._by_chain(self.log_likelihood())},
            "posterior_predictive": {"y": self._by_chain(self.posterior_predictive())},
        }
        prior_predictive = self.prior_predictive()
        if prior_predictive is not None:
            groups["prior_predictive"] = {"y": prior_predictive[None]}
        return groups

    def _groups(self, pointwise: bool) -> dict[str, dict[str, np.ndarray]]:
        rows = self.rows
        groups = self._pointwise_groups() if pointwise else {}
        groups["posterior"] = {name: self._by_chain(x) for name, x in self.posterior().items()}
        groups["prior"] = {name: x[None] for name, x in self.prior().items()}
        if rows.num_rows:
            groups["observed_data"] = {"y": rows.y}
            groups["constant_data"] = {"row_task": rows.task, "row_position": rows.position}
        if self.run.chains is not None:
            groups["sample_stats"] = self.run.chains.statistics
        return groups

    def to_arviz(self, pointwise: bool, more: Mapping[str, SiteValues] | None = None) -> Any:
        """With ``pointwise``, also the groups that have a value for each draw and row.

        ``more`` has further variables for any of the groups.
        """
        schema = self.fit.schema
        with numerics(self.numerics_size):
            groups = self._groups(pointwise)
            log_prior = {name: self._by_chain(x) for name, x in self.log_prior().items()}
        for name, variables in (more or {}).items():
            groups[name] = groups.get(name, {}) | variables
        coords = coordinates(schema, self.fit.input_names)
        if schema.classes is not None:
            for name in groups.keys() & _GROUPS_OF_TARGETS:
                groups[name]["y"] = groups[name]["y"].astype(int)
        dims = self.dims() | {name: ["row"] for name in ("y", "row_task", "row_position")}
        is_mode = self.run.chains is None
        attrs = self.attrs() | {
            "inference": "map" if is_mode else "nuts",
            "point_estimate": int(is_mode),
            "converged": int(self.fit.trouble is None),
        }
        return arviz.from_groups(groups, coords, dims, attrs, log_prior)
