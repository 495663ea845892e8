"""From a model's terms to its `LinearPrior`, which takes only its units from the targets."""

import numpy as np
import numpyro.distributions as dist

from mthol.inference.degree import Degree
from mthol.linear.grouping_prior import GroupingPrior
from mthol.linear.model import LinearPrior, SmoothPrior
from mthol.linear.terms import LinearTerms, TaskNoise


def _widening() -> dist.Distribution:
    """Of the factor on the weak prior of counts and classes, which large slopes can raise.

    It cannot fall below 1, so idle inputs do not shrink the slope of one that matters.
    """
    return dist.Pareto(1.0, 2.0, validate_args=False)


def _with_noise(prior: LinearPrior, term: TaskNoise, own_noise: bool) -> LinearPrior:
    if term.is_negligible:
        return prior._replace(noise_level=float(term.priors["level"].scale))
    spread = term.priors["spread"] if own_noise and not term.is_common else None
    return prior._replace(noise_level=term.priors["level"], noise_spread=spread)


def high_order_prior(terms: LinearTerms, degree: Degree, own_noise: bool) -> LinearPrior:
    """With ``own_noise``, each task has a noise of its own. A tuple of degrees gives their mean."""
    prior = LinearPrior(
        degree=terms.degree_prior if degree == "auto" else float(np.mean(degree)),
        mu_scale=terms.shrunk.scale_prior if len(terms.shrunk.inputs) else 1.0,
        grand_scale=terms.population.intercept_spread,
        mu_shrunk=terms.is_shrunk,
        mu_basis=None if terms.basis is None else terms.basis[:-1, :-1],
        tasks=GroupingPrior.of(terms.tasks),
        groupings=[GroupingPrior.of(term) for term in terms.groupings],
        smooths=[
            SmoothPrior(f"{x.name}_scale", x.inputs, x.priors["wiggle"]) for x in terms.smooths
        ],
        centre=terms.population.centre,
    )
    if terms.noise is not None:
        return _with_noise(prior, terms.noise, own_noise)
    # A prior that the user has given stays as it is.
    can_widen = len(terms.population.inputs) and terms.population.centre is None
    return prior._replace(flat_scale=_widening()) if can_widen else prior
