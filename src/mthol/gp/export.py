"""A GP fit as ArviZ groups."""

from typing import Any

import jax
import numpy as np
from numpyro import handlers

from mthol.gp.fitting import GPRun
from mthol.gp.model import hyperparameters, kernel_values
from mthol.gp.nuts import with_degree
from mthol.gp.posterior import FittedGP
from mthol.gp.problem import GPProblem
from mthol.inference.logistic import link_log_odds, sample_labels
from mthol.inference.static import Arguments
from mthol.linear.two_level import Floats, normal_log_density

_PRIOR_DRAWS = 500


def dims(posterior: FittedGP, num_inputs: int) -> dict[str, list[str]]:
    by_input = [
        k for k, x in kernel_values(posterior.prior.kernel).items() if np.shape(x) == (num_inputs,)
    ]
    return {
        "W": ["latent", "task"],
        "task_covariance": ["task", "other_task"],
        "mean": ["task"],
        "noise": ["task"],
        **{name: ["row"] for name in ("y", "row_task", "row_position")},
        **{name: ["input"] for name in by_input},
    }


def _by_chain(run: GPRun, values: Any) -> Floats:
    chains = 1 if run.chains is None else len(run.chains.statistics["lp"])
    return np.reshape(values, (chains, -1, *np.shape(values)[1:]))


def log_likelihood(problem: GPProblem, posterior: FittedGP, run: GPRun) -> Floats:
    """Each row's log density given all the other rows, for each draw (Bürkner et al., 2021)."""
    rows, y = problem.rows, posterior.data.y

    def one(number: int) -> Floats:
        mean, variance, weight_terms = posterior.left_out(number)
        if problem.link is not None:
            odds = link_log_odds(mean[None], variance[None], problem.link)
            return -rows.weight * np.logaddexp(0, (1 - 2 * y) * odds)
        units = rows.weight * np.log(problem.units.of(rows.task)[1])
        return normal_log_density(y, mean, variance) + weight_terms - units

    return _by_chain(run, [one(number) for number in range(len(posterior))])


def _replicates(problem: GPProblem, posterior: FittedGP, rng: np.random.Generator) -> Any:
    rows, numbers = problem.rows, np.arange(len(posterior))
    f, noise = posterior.sample(problem.inputs(rows.X), rows.task, len(numbers), rng, numbers)
    if problem.link is not None:
        return sample_labels(f, problem.link, rng)
    offset, scale = problem.units.of(rows.task)
    known = 0.0 if rows.row_noise is None else rows.row_noise
    return rng.normal(offset + scale * f, np.sqrt(scale**2 * noise + known))


def _prior_sites(posterior: FittedGP, run: GPRun) -> dict[str, Floats]:
    degrees = np.array(run.degree) if isinstance(run.degree, tuple) else None

    def one(arguments: Arguments, key: jax.Array) -> dict[str, Any]:
        prior, keys = arguments.unpack(), jax.random.split(key)
        if degrees is not None:
            prior = prior._replace(degree=jax.random.choice(keys[0], degrees))
        with handlers.trace() as trace, handlers.seed(rng_seed=keys[1]):
            sites = hyperparameters(prior, posterior.data.link is None)
        if "degree" in posterior.draws:
            sites["degree"] = trace["degree"]["value"] if degrees is None else prior.degree
        return sites

    arguments = Arguments.of(with_degree(posterior.prior, run.degree))
    keys = jax.random.split(jax.random.key(0), _PRIOR_DRAWS)
    return jax.device_get(jax.lax.map(lambda key: one(arguments, key), keys))


def _parameters(
    problem: GPProblem, posterior: FittedGP, draws: dict[str, Floats]
) -> dict[str, Floats]:
    """The means, the noise and the task covariance in the user's units; the rest as they are."""
    offset, scale = problem.units.offset[:-1], problem.units.scale[:-1]
    each = ({name: x[i] for name, x in draws.items()} for i in range(len(draws["mean"])))
    B = np.array([posterior.task_covariance(sites) for sites in each])
    named = draws | {
        "mean": offset + scale * draws["mean"],
        "task_covariance": B * np.outer(scale, scale),
    }
    if posterior.prior.integrate_means:
        del named["mean"]
    return named | ({"noise": scale * draws["noise"]} if "noise" in draws else {})


def groups(
    problem: GPProblem, posterior: FittedGP, run: GPRun, pointwise: bool
) -> dict[str, dict[str, Any]]:
    """Every group of the export."""
    rows = problem.rows
    after = _parameters(problem, posterior, posterior.draws)
    before = _parameters(problem, posterior, _prior_sites(posterior, run))
    out: dict[str, dict[str, Any]] = {
        "posterior": {name: _by_chain(run, x) for name, x in after.items()},
        "prior": {name: x[None] for name, x in before.items()},
        "observed_data": {"y": rows.y if problem.link is None else rows.y.astype(int)},
        "constant_data": {"row_task": rows.task, "row_position": rows.position},
    }
    if run.chains is not None:
        out["sample_stats"] = run.chains.statistics
    if pointwise:
        out["log_likelihood"] = {"y": log_likelihood(problem, posterior, run)}
        replicates = _replicates(problem, posterior, np.random.default_rng(0))
        out["posterior_predictive"] = {"y": _by_chain(run, replicates)}
    return out
