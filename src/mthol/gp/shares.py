"""What each term of a fitted model explains."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
import pandas as pd

from mthol.arrays import Floats, Inputs, Integers, joined
from mthol.gp.posterior import FittedGP, Given
from mthol.gp.prior import named_terms
from mthol.gp.problem import GPProblem
from mthol.gp.structure import FEW_TASKS
from mthol.gp.terms import Rows, entries
from mthol.inference.static import Arguments
from mthol.likelihoods.mixtures import spaced
from mthol.linalg import tiles
from mthol.linalg.precision import full_precision
from mthol.linalg.sparse import on_host
from mthol.programs import program

_MOST_DRAWS, _MOST_ROWS = 10, 2000
_TITLES = {"related": "related tasks", "means": "each task's level"}


@program()
@full_precision
def _products(prior: Arguments, given: Given, rows: Rows) -> dict[str, jax.Array]:
    posterior, each = given.posterior, named_terms(prior.unpack(), given.sites, 1)
    times: Callable[..., jax.Array] = partial(
        tiles.product, rows=rows, columns=posterior.prior.rows, v=posterior.alpha[:, None]
    )
    return {name: times(partial(entries, terms))[:, 0] for name, terms in each.items()}


def term_means(posterior: FittedGP, X: Inputs, task: Integers) -> dict[str, Floats]:
    """Each term's posterior mean at the rows, by its title, without the prior's mean."""
    prior, chosen = posterior.prior, posterior.chosen()
    rows = on_host(X), np.where(task < 0, prior.num_tasks, task)
    arguments, found = Arguments.of(prior), []
    for number in chosen[spaced(len(chosen), _MOST_DRAWS)]:
        each = [_products(arguments, given, rows) for given in posterior.given(int(number))]
        found.append({name: joined([np.asarray(x[name]) for x in each]) for name in each[0]})
    titles = {"related": "", **{part.name: part.title for part in prior.parts or ()}} | _TITLES
    return {
        title: np.mean([x[k] for x in found], 0) for k, title in titles.items() if k in found[0]
    }


def line_slopes(posterior: FittedGP) -> Floats | None:
    """The shared line's fitted ``(columns of X, functions)`` slopes, in its kernel's units.

    They stand in for its size, which a flat prior does not learn. None if it has no such prior.
    """
    prior = posterior.prior
    line = next((part for part in prior.parts or () if part.flat_line is not None), None)
    if line is None:
        return None
    width = posterior.data.X.shape[1]
    steps = np.vstack([np.zeros(width), np.eye(width)])
    heights = term_means(posterior, steps, np.full(len(steps), -1))[line.title]
    loading = 1.0 if prior.loadings is None else prior.loadings[-1]
    return (heights[1:] - heights[0]).reshape(width, -1) / loading


def variance_shares(problem: GPProblem, posterior: FittedGP) -> pd.Series:
    """On the standardised scale, so that no output counts more for its units.

    The tasks' levels count only if the tasks are a population: many, and on one scale.
    """
    rows = problem.rows.take(spaced(len(problem.rows.y), _MOST_ROWS))
    means = term_means(posterior, problem.inputs(rows.X, rows.levels), rows.task)
    if problem.num_tasks < FEW_TASKS or not problem.units.pools_means:
        means.pop(_TITLES["means"], None)
        for title, x in means.items():
            means[title] = x - pd.DataFrame(x).groupby(rows.task).transform(
                "mean"
            ).to_numpy().reshape(x.shape)
    found = {title: x.var(0).mean() for title, x in means.items()}
    if problem.likelihood.has_noise:
        found["noise"] = np.mean(posterior.noise[:, rows.task] ** 2)
    return pd.Series(found, name="share of the variance") / (sum(found.values()) or 1.0)
