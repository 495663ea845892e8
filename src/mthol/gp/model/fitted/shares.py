"""What each term of a fitted model explains."""

from functools import partial

import jax
import numpy as np
import pandas as pd

from mthol.arrays import Floats, Inputs, Integers, joined
from mthol.gp.covariance.terms import Points, entries
from mthol.gp.model.fitted.posterior import GPPosterior, LatentFunction
from mthol.gp.model.problem import GPProblem
from mthol.gp.model.terms.sizes import LEAST_POPULATION
from mthol.inference.static import Arguments
from mthol.likelihoods.mixtures import spaced
from mthol.linalg import tiles
from mthol.linalg.precision import full_precision
from mthol.linalg.sparse import on_host
from mthol.programs import program

_MOST_POINTS = 10
_MOST_ROWS = 2000


@program()
@full_precision
def _means_by_name(
    terms: Arguments, function: LatentFunction, rows: Points
) -> dict[str, jax.Array]:
    """A term's posterior mean is its own covariance with the training rows, times ``A⁻¹ y``."""
    training_rows, alpha = function.conditional.prior.rows, function.conditional.alpha
    return {
        name: tiles.product(partial(entries, parts), rows, training_rows, alpha[:, None])[:, 0]
        for name, parts in terms.unpack().covariances_by_name(function.sites, 1).items()
    }


def term_means(posterior: GPPosterior, X: Inputs, task: Integers) -> dict[str, Floats]:
    """Each term's posterior mean at the rows, by its title, without the prior's mean."""
    terms, arguments = posterior.terms, Arguments.of(posterior.terms)
    rows = on_host(X), np.where(task < 0, terms.num_tasks, task)
    by_point = []
    for point in posterior.points(_MOST_POINTS):
        means = [_means_by_name(arguments, x, rows) for x in posterior.functions(int(point))]
        by_point.append({name: joined([np.asarray(x[name]) for x in means]) for name in means[0]})
    return {
        term.title: np.mean([means[term.name] for means in by_point], 0)
        for term in terms.listed()
        if term.name in by_point[0]
    }


def flat_slopes(posterior: GPPosterior) -> Floats | None:
    """The fitted ``(columns of X, functions)`` slopes of a line with a flat prior, in its unit.

    They stand in for its size, which a flat prior does not learn. None if there is no such line.
    """
    terms = posterior.terms
    line = next((term for term in terms.kernel_terms if term.flat_line is not None), None)
    if line is None:
        return None
    width = posterior.data.rows.X.shape[1]
    origin_and_steps = np.vstack([np.zeros(width), np.eye(width)])
    heights = term_means(posterior, origin_and_steps, np.full(width + 1, -1))[line.title]
    size_in_new_task = 1.0 if line.unit is None else line.unit / terms.task_scales[-1]
    return (heights[1:] - heights[0]).reshape(width, -1) / size_in_new_task


def _within_tasks(values: Floats, task: Integers) -> Floats:
    task_means = pd.DataFrame(values).groupby(task).transform("mean")
    return values - task_means.to_numpy().reshape(values.shape)


def _are_a_population(problem: GPProblem) -> bool:
    """Whether the tasks are many, and on one scale."""
    return problem.num_tasks >= LEAST_POPULATION and problem.units.pools_means


def variance_name(problem: GPProblem) -> str:
    """What `variance_shares` are of."""
    latent = f"the variance of the {problem.likelihood.latent_name}"
    if _are_a_population(problem) or problem.num_tasks == 1:
        return latent
    return f"{latent} within a task, in units of that task's own spread"


def variance_shares(problem: GPProblem, posterior: GPPosterior) -> pd.Series:
    """Of a population of tasks, in the latent values' own units.

    Other tasks count alike whatever their units, and their levels do not count.
    """
    rows = problem.with_model_inputs(problem.rows.take(spaced(problem.rows.num_rows, _MOST_ROWS)))
    means = term_means(posterior, rows.X, rows.task)
    levels = None if posterior.terms.means is None else posterior.terms.means.title
    scale = np.ones(rows.num_rows)
    if _are_a_population(problem):
        # In a new task's scale, since the square of the user's unit could overflow.
        scale = problem.units.scale[rows.task] / problem.units.scale[-1]
        means = {title: (scale * values.T).T for title, values in means.items()}
    else:
        means = {x: _within_tasks(values, rows.task) for x, values in means.items() if x != levels}
    variances = {title: values.var(0).mean() for title, values in means.items()}
    if problem.likelihood.has_noise:
        variances["noise"] = np.mean((scale * posterior.point_noise[:, rows.task]) ** 2)
    return pd.Series(variances, name="share of the variance") / (sum(variances.values()) or 1.0)
