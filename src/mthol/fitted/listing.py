"""A model's terms as text."""

from collections.abc import Mapping
from inspect import signature

import numpy as np
import numpyro.distributions as dist
from numpy.typing import ArrayLike

from mthol.distributions.rescaled import Rescaled
from mthol.tables.columns import listing
from mthol.terms import Term


def _numbers(values: ArrayLike) -> str:
    """One number, or the range of several."""
    lowest, highest = (f"{float(x):.3g}" for x in (np.min(values), np.max(values)))
    return lowest if lowest == highest else f"{lowest} to {highest}"


def describe_prior(prior: object) -> str:
    if not isinstance(prior, dist.Distribution):
        return str(prior)
    if isinstance(prior, Rescaled):
        return describe_prior(prior.prior) + (f" / {prior.unit:.3g}" if prior.unit != 1 else "")
    if isinstance(prior, dist.ExpandedDistribution):
        return describe_prior(prior.base_dist)
    names = [name for name in signature(type(prior)).parameters if name in prior.arg_constraints]
    arguments = [_numbers(getattr(prior, name)) for name in names]
    if not arguments and hasattr(prior, "base_dist"):
        arguments = [describe_prior(prior.base_dist)]
    return f"{type(prior).__name__.removesuffix('Distribution')}({', '.join(arguments)})"


def _lines(term: Term, input_names: list[str], grouping_names: list[str]) -> Mapping[str, str]:
    priors = [f"{name} ~ {describe_prior(prior)}" for name, prior in term.priors.items()]
    start = [f"{name} {_numbers(x)}" for name, x in term.starting_values().items() if np.size(x)]
    return {
        "inputs": listing([input_names[j] for j in term.inputs]),
        "grouping": "" if term.grouping is None else grouping_names[term.grouping],
        "covariance": term.describe_covariance(),
        "priors": "; ".join(priors),
        "start": "; ".join(start),
    }


def describe_terms(terms: list[Term], input_names: list[str], grouping_names: list[str]) -> str:
    """A paragraph for each term. ``grouping_names`` has the tasks', and then the further ones'."""
    paragraphs = []
    for term in terms:
        lines = _lines(term, input_names, grouping_names)
        body = [f"  {label:<12}{text}" for label, text in lines.items() if text]
        paragraphs.append("\n".join([f"{term.name}: {term.title}", *body]))
    return "\n\n".join(paragraphs)
