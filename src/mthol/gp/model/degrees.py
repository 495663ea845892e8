"""The GP's terms at a fixed, a discrete or a continuous degree."""

from jax import Array

from mthol.gp.model.term_list import GPTerms
from mthol.inference.degree import Degree


def at_degree(terms: GPTerms, degree: Array | None) -> GPTerms:
    """With one of several discrete degrees, if there is a choice among them."""
    return terms if degree is None else terms._replace(degree=degree)


def with_degree_prior(terms: GPTerms, degree: Degree) -> GPTerms:
    """With a fixed or a continuous degree. A discrete one is filled in by `at_degree`."""
    if isinstance(degree, tuple):
        return terms
    return terms._replace(degree=terms.continuous_degree if degree == "auto" else degree)
