"""Priors by the names and in the units that a user knows, and checks of those that are given."""

import difflib
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from mthol.fitted.listing import describe_prior
from mthol.likelihoods import Likelihood
from mthol.tables.columns import listing

Priors = Mapping[str, dist.Distribution]
DEGREE = "degree"
NOISE = "sd(noise)"
# Unconstrained values that are all but at the two ends of a support.
_FAR = np.array([-30.0, 30.0])


class NamedPrior(NamedTuple):
    name: str
    #: A distribution, or its description.
    prior: object
    meaning: str


def describe_priors(priors: list[NamedPrior], given: Collection[str]) -> str:
    """A line for each, with a star beside those that were ``given``."""
    texts = [describe_prior(prior.prior) for prior in priors]
    name_width = max((len(prior.name) for prior in priors), default=0)
    prior_width = max(map(len, texts), default=0)
    lines = [
        f"{'*' if name in given else ' '} {name:<{name_width}} ~ {text:<{prior_width}}  {meaning}"
        for (name, _, meaning), text in zip(priors, texts, strict=True)
    ]
    return "\n".join(["Priors; a star marks those that were given", *lines])


def checked(priors: object) -> dict[str, dist.Distribution]:
    """An estimator's argument."""
    if not isinstance(priors, Mapping | None):
        raise TypeError(
            f"priors must be a dict such as {{'degree': dist.Gamma(2, 1)}}, not {priors!r}."
        )
    for name, prior in (priors or {}).items():
        if not isinstance(prior, dist.Distribution) or prior.shape():
            raise TypeError(
                f"priors[{name!r}] must be a NumPyro distribution of one number, such as "
                f"dist.LogNormal(0, 1); not {prior!r}."
            )
    return dict(priors or {})


def require_known(given: Priors, names: list[str]) -> None:
    for name in given.keys() - names:
        close = difflib.get_close_matches(str(name), names, 1, 0.5)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise ValueError(
            f"priors has {name!r}, which this model lacks.{hint} It has: {listing(names, 30)}."
        )


def require_positive(name: str, prior: dist.Distribution) -> dist.Distribution:
    """The searches move its logarithm, so it may have no other bound than 0."""
    support = prior.support
    is_bounded_below = isinstance(support, constraints.greater_than)
    if not (is_bounded_below and np.all(np.asarray(support.lower_bound) == 0)):
        raise ValueError(
            f"priors[{name!r}] must be on all the numbers above 0, as HalfNormal, Exponential, "
            f"Gamma and LogNormal are. {describe_prior(prior)} is not."
        )
    return prior


def of_likelihood(family: Likelihood) -> list[NamedPrior]:
    return [
        NamedPrior(name, prior, f"a parameter of {type(family).__name__}")
        for name, prior in family.learned_priors().items()
    ]


def with_priors(family: Likelihood, given: Priors) -> Likelihood:
    """With those of the given priors that are of its parameters."""
    changes = {}
    for name, default in family.learned_priors().items():
        if name not in given:
            continue
        prior = given[name]
        is_continuous = not prior.support.is_discrete
        if not (is_continuous and default.support(dist.biject_to(prior.support)(_FAR)).all()):
            raise ValueError(
                f"priors[{name!r}] allows values that {type(family).__name__} cannot take. Keep "
                f"within the range of its default, {describe_prior(default)}."
            )
        changes[name] = prior.expand(default.shape()) if default.shape() else prior
    return family._replace(**changes)
