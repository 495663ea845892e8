"""Each task's noise."""

from dataclasses import KW_ONLY
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from mthol.arrays import Floats
from mthol.gp.model.credibility import mixed
from mthol.gp.model.terms.log_normals import LogNormals
from mthol.terms import TASKS, Term
from mthol.trees import static

#: A learned noise is never below this, in standard deviations of the targets.
LEAST_NOISE = 1e-3
#: The prior of the standard deviation of the tasks' log noise, where that is learned.
NOISE_SPREAD = LogNormals(np.asarray(0.3), 0.7)
_LEVEL = 0.3
_USUAL_SPREAD = 0.4
# Too few tasks to learn that spread have it integrated out, so that one can be far more precise
# than the rest. These are the fewest whole degrees of freedom with a finite variance.
_SPREAD_FREEDOM = 3.0


class NoiseTerm(Term):
    """``σ_i``, which is a common "level" times a log-normal factor for each task."""

    _: KW_ONLY
    priors: dict[str, LogNormals]
    #: The standard deviation of those factors' logarithms.
    spread: float
    #: Whether the level alone weighs the rows, and the factors only set their intervals.
    is_common: bool = static()
    #: The weight of each task's own variance beside their mean, if it is between 0 and 1.
    credibility: float | None = None
    #: Whether the search for the mode learns a ``noise_spread`` in place of ``spread``.
    learns_spread: bool = static(default=False)
    #: If ``spread`` is only a guess, about which the true one is integrated out: what it is worth.
    spread_freedom: float | None = None

    def with_known_spread(self) -> Self:
        """As good as known, in a term that shares this one's compiled programs."""
        return self if self.spread_freedom is None else self._replace(spread_freedom=1e4)

    def describe_covariance(self) -> str:
        if self.is_common:
            return "one variance as the rows' weight, and one for each task in its intervals"
        return "one variance for each task"

    def starting_values(self) -> dict[str, Floats]:
        return {"level": self.priors["level"].center}

    def sample(self, num_tasks: int) -> dict[str, Array]:
        """The site "noise", and its spread if that is learned."""
        level = self.priors["level"]
        one = level._replace(center=level.center[None])
        sites = {}
        if self.is_common:
            noise = one.sample("noise", {}).repeat(num_tasks)
        elif self.learns_spread:
            # The spread multiplies standard offsets, or a search would crawl as it nears 0.
            sites["noise_spread"] = NOISE_SPREAD.sample("noise_spread", {})
            offsets = numpyro.sample("noise_offsets", dist.Normal().expand([num_tasks]).to_event(1))
            noise = one.sample("noise", {}) * jnp.exp(sites["noise_spread"] * offsets)
        else:
            of_tasks = one._replace(center=one.center.repeat(num_tasks), within=self.spread)
            noise = of_tasks.sample("noise", {}, self.spread_freedom)
        if self.credibility is not None:
            noise = jnp.sqrt(mixed(noise**2, self.credibility))
        return sites | {"noise": jnp.hypot(noise, LEAST_NOISE)}


def noise_term(common_share: float, integrates_spread: bool) -> NoiseTerm:
    return NoiseTerm(
        name="noise",
        title="each task's noise",
        inputs=np.zeros(0, np.intp),
        grouping=TASKS,
        priors={"level": LogNormals(np.asarray(_LEVEL))},
        spread=_USUAL_SPREAD,
        is_common=common_share == 1,
        credibility=1 - common_share if 0 < common_share < 1 else None,
        spread_freedom=_SPREAD_FREEDOM if integrates_spread else None,
    )
