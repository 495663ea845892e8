"""A GP's priors, to print them and to set them. Their names and units are those of ``fixed``."""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np
import numpyro.distributions as dist

from mthol.arrays import Floats
from mthol.distributions.rescaled import Rescaled
from mthol.fitted.priors import DEGREE, NOISE, NamedPrior, Priors, require_known, require_positive
from mthol.gp.model.problem import GPProblem
from mthol.gp.model.term_list import GPTerms
from mthol.gp.model.terms.kernel_term import TermWithKernel
from mthol.gp.model.terms.log_normals import LogNormals

TermT = TypeVar("TermT", bound=TermWithKernel)


def _units(problem: GPProblem, terms: GPTerms) -> dict[str, tuple[Floats, str]]:
    """For each prior that is learned: what 1 is in the user's units, and what those are."""
    lengths = terms.lengthscale_inputs(len(problem.input_spreads))
    units = {}
    for name, prior in terms.positive_priors().items():
        spreads = problem.input_spreads[lengths.get(name, [])]
        if len(spreads) == np.size(prior.center):
            unit = np.where(np.isfinite(spreads), spreads, 1.0).reshape(np.shape(prior.center))
            units[name] = unit, "in the units of each input"
        else:
            units[name] = np.ones(()), "on standardised inputs and targets"
    if terms.noise is not None and "noise" not in terms.held:
        typical = np.exp(np.log(problem.task_scales).mean())
        units[NOISE] = typical, "of a row, in a typical task"
    return {name: unit for name, unit in units.items() if name not in terms.held}


def _standardized_priors(terms: GPTerms) -> dict[str, LogNormals]:
    noise = {} if terms.noise is None else {NOISE: terms.noise.priors["level"]}
    return terms.positive_priors() | noise


def named_priors(problem: GPProblem, terms: GPTerms) -> Iterator[NamedPrior]:
    """All but the degree's and the likelihood's."""
    priors = _standardized_priors(terms)
    for name, (unit, meaning) in _units(problem, terms).items():
        yield NamedPrior(name, priors[name]._replace(center=unit * priors[name].center), meaning)


def with_priors(problem: GPProblem, terms: GPTerms, given: Priors) -> GPTerms:
    """None of them is of the likelihood. Of several values, a prior is of what they share."""
    units, priors = _units(problem, terms), _standardized_priors(terms)
    require_known(given, [*units, DEGREE])
    for name in units.keys() & given.keys():
        prior = given[name]
        if type(prior) is not dist.LogNormal or not 0 < float(prior.scale) < np.inf:
            raise ValueError(
                f"priors[{name!r}] must be a LogNormal of positive scale, as all of a GP's are. "
                "For another shape, add a factor to the model from to_numpyro."
            )
        center = np.full(np.shape(priors[name].center), np.exp(float(prior.loc))) / units[name][0]
        within = priors[name].within if center.size > 1 else 0.0
        priors[name] = priors[name]._replace(
            center=np.asarray(center), between=float(prior.scale), within=within, follows=None
        )

    def renewed(term: TermT) -> TermT:
        return term._replace(priors={key: priors[term.prefix + key] for key in term.priors})

    if DEGREE in given:
        terms = terms._replace(degree_prior=Rescaled(require_positive(DEGREE, given[DEGREE]), 1.0))
    return terms._replace(
        related=terms.related and renewed(terms.related),
        kernel_terms=list(map(renewed, terms.kernel_terms)),
        noise=terms.noise and terms.noise._replace(priors={"level": priors[NOISE]}),
    )
