"""A linear model's priors in the user's names and units, to print them and to set them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist

from mthol.arrays import Floats
from mthol.distributions.log_range import LogRange
from mthol.distributions.rescaled import Rescaled
from mthol.fitted.priors import DEGREE, NOISE, NamedPrior, Priors, require_known, require_positive
from mthol.linear.given_priors import GivenPriors
from mthol.linear.labels import EffectLabels
from mthol.linear.terms import GroupEffects, LinearTerm, LinearTerms

_INTERCEPT = "intercept"
_PER_SPREAD = "for one standard deviation of an input"


class _Scale(NamedTuple):
    """Where the prior of a standard deviation is in the terms."""

    name: str
    term: LinearTerm
    key: str
    #: What 1 on the standardised scale is in the user's units.
    unit: float
    meaning: str

    @property
    def prior(self) -> dist.Distribution:
        """In the user's units."""
        prior = self.term.priors[self.key]
        if isinstance(prior, Rescaled):
            return prior.prior
        if isinstance(prior, LogRange):
            return LogRange(self.unit * prior.low, self.unit * prior.high)
        return type(prior)(self.unit * prior.scale, validate_args=False)


def _of_grouping(term: GroupEffects, grouping: str, labels: EffectLabels) -> Iterator[_Scale]:
    """With slopes, ``D`` only scales ``W``, so its entries are no standard deviations."""
    units = labels.units
    effect, unit = _INTERCEPT, units.scale
    if not term.has_intercept:
        effect = labels.column_names[term.last_column]
        unit /= units.inputs.scale[units.inputs.kept][term.last_column]
    if term.num_effects == 1:
        yield _Scale(f"sd({effect} | {grouping})", term, "intercept", unit, "between levels")
        return
    meaning = "the typical difference between levels"
    where = ", at the inputs' means" * term.has_intercept
    yield _Scale(f"scale({effect} | {grouping})", term, "intercept", unit, meaning + where)
    name = f"scale(slopes | {grouping})"
    yield _Scale(name, term, "slopes", units.scale, f"{meaning}, {_PER_SPREAD}")


def _scales(terms: LinearTerms, labels: EffectLabels) -> Iterator[_Scale]:
    unit = labels.units.scale
    if len(terms.shrunk.inputs):
        meaning = f"the typical size of a slope that is shrunk, {_PER_SPREAD}"
        yield _Scale("scale(slopes)", terms.shrunk, "slopes", unit, meaning)
    for smooth in terms.smooths:
        yield _Scale(f"sd({smooth.title})", smooth, "wiggle", unit, "of its broadest bend")
    for term, grouping in zip(terms.all_groupings, labels.schema.grouping_names, strict=True):
        if not term.is_idle and term.num_levels > 1:
            yield from _of_grouping(term, grouping, labels)
    if terms.noise is not None and not terms.noise.is_negligible:
        meaning = "of a row" if terms.noise.is_common else "of a row, in a typical task"
        yield _Scale(NOISE, terms.noise, "level", unit, meaning)


def _slopes(labels: EffectLabels) -> dict[str, Floats]:
    """The listed effects that are made of slopes alone, as combinations of those."""
    names, matrix = labels.population
    pairs = zip(names, matrix, strict=True)
    return {name: row[:-1] for name, row in pairs if row.any() and not row[-1]}


def has_degree(terms: LinearTerms) -> bool:
    return any(term.num_effects > 1 for term in terms.all_groupings)


def named_priors(terms: LinearTerms, labels: EffectLabels) -> list[NamedPrior]:
    """All but the degree's and the likelihood's."""
    population, units = terms.population, labels.units
    centre = np.zeros(terms.num_inputs + 1) if population.centre is None else population.centre
    priors = []
    if labels.has_intercept:
        mean = np.asarray(units.latent(centre[-1]))
        prior = dist.Normal(mean, units.scale * population.intercept_spread, validate_args=False)
        priors.append(NamedPrior(_INTERCEPT, prior, "the population's, at the inputs' means"))
    for name, row in _slopes(labels).items():
        if not row[terms.scaled_inputs].any():
            spread = np.linalg.norm(row[population.inputs] @ population.slopes_root)
            prior = dist.Normal(row @ centre[:-1], spread, validate_args=False)
            priors.append(NamedPrior(name, prior, "the population's effect"))
    return priors + [NamedPrior(x.name, x.prior, x.meaning) for x in _scales(terms, labels)]


def _normal(name: str, prior: dist.Distribution, labels: EffectLabels) -> tuple[float, float]:
    if np.ndim(labels.units.origin):
        raise ValueError(
            f"priors has {name!r}, but each of these classes has effects of its own. Leave it out."
        )
    if type(prior) is not dist.Normal or not 0 < float(prior.scale) < np.inf:
        raise ValueError(
            f"priors[{name!r}] must be a Normal of positive scale, since effects are integrated "
            "out. For another shape, add a factor to the model from to_numpyro."
        )
    return float(prior.loc), float(prior.scale)


def standardized(given: Priors, terms: LinearTerms, labels: EffectLabels) -> GivenPriors:
    """``terms`` have the default priors. None of the ``given`` ones is of the likelihood."""
    scales = {scale.name: scale for scale in _scales(terms, labels)}
    slopes = _slopes(labels)
    require_known(given, [*[_INTERCEPT] * labels.has_intercept, *slopes, *scales, DEGREE])
    of_slopes = [name for name in slopes if name in given]
    contrasts = np.reshape([slopes[name] for name in of_slopes], (len(of_slopes), terms.num_inputs))
    means, spreads = np.reshape([_normal(x, given[x], labels) for x in of_slopes], (-1, 2)).T
    intercept = None
    if _INTERCEPT in given:
        mean, spread = _normal(_INTERCEPT, given[_INTERCEPT], labels)
        intercept = (
            float(mean - labels.units.origin) / labels.units.scale,
            spread / labels.units.scale,
        )
    of_scales = {
        (scale.term.name, scale.key): Rescaled(require_positive(name, given[name]), scale.unit)
        for name, scale in scales.items()
        if name in given
    }
    degree = Rescaled(require_positive(DEGREE, given[DEGREE]), 1.0) if DEGREE in given else None
    return GivenPriors(of_scales, contrasts, means, spreads, intercept, degree)
