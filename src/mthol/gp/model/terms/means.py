"""Each task's mean, where no other term has it."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
import numpy as np
from jax import Array

from mthol.arrays import Floats
from mthol.gp.covariance.terms import Own, TermCovariance
from mthol.gp.model.terms.log_normals import Hyperparameters, LogNormals
from mthol.kernels import Constant
from mthol.terms import TASKS, Term
from mthol.trees import static

#: The prior of a factor on the means' spread.
MEAN_FACTOR = LogNormals(np.asarray(0.7), 0.7)


class MeansTerm(Term):
    """A normal constant for each task, about `GPTerms.prior_mean`."""

    _: KW_ONLY
    #: ``(m,)``: their standard deviations.
    spread: Floats
    #: Whether they are part of the covariance. Otherwise they are the sample site "mean".
    is_integrated: bool = static()
    #: Whether the search for the mode learns a ``mean_factor``.
    learns_spread: bool = static(default=False)

    def describe_covariance(self) -> str:
        return "an independent constant for each task"

    def starting_values(self) -> dict[str, Floats]:
        return {"spread": self.spread}

    def sample_factor(self) -> dict[str, Array]:
        return {"mean_factor": MEAN_FACTOR.sample("mean_factor", {})} if self.learns_spread else {}

    def spread_at(self, sites: Hyperparameters) -> Array:
        return jnp.asarray(self.spread) * sites.get("mean_factor", 1.0)

    def covariance(self, sites: Hyperparameters, num_new: int) -> TermCovariance:
        """The new tasks get 0 here, since the posterior adds their means itself."""
        return Own(Constant(1.0), jnp.pad(self.spread_at(sites) ** 2, (0, num_new)))


def means_term(spread: Floats, is_integrated: bool) -> MeansTerm:
    return MeansTerm(
        name="means",
        title="each task's level",
        inputs=np.zeros(0, np.intp),
        grouping=TASKS,
        priors={},
        spread=spread,
        is_integrated=is_integrated,
    )
