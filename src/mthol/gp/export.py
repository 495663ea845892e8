"""A GP fit as ArviZ groups."""

import jax
import numpy as np
from numpyro import handlers

from mthol.arrays import Floats
from mthol.gp.nuts import with_degree
from mthol.gp.posterior import FittedGP, Sites
from mthol.gp.prior import hyperparameters
from mthol.gp.problem import GPProblem
from mthol.gp.relations import task_covariance
from mthol.gp.shares import line_slopes
from mthol.inference.fit import Run
from mthol.inference.relations import require_matrices
from mthol.inference.static import Arguments
from mthol.likelihoods.mixtures import Latent

_PRIOR_DRAWS = 500


def dims(posterior: FittedGP, num_inputs: int) -> dict[str, list[str]]:
    prior, each = posterior.prior, {"stretch": ["task", "stretched"], "scale": ["task"]}
    values = {name: own.center for name, own in prior.positives().items()}
    by_task = {
        k: each[k.partition(".")[2]]
        for k, x in values.items()
        if k.endswith((".stretch", ".scale")) and np.ndim(x)
    }
    return {
        "W": ["latent", "task"],
        "task_covariance": ["task", "other_task"],
        "mean": ["task", *["class"] * len(posterior.data.likelihood.shape)],
        "noise": ["task"],
        **{name: ["input"] for name, x in values.items() if np.shape(x) == (num_inputs,)},
        **{
            name: axes if len(axes) == 1 else ["task", f"{name}_input"]
            for name, axes in by_task.items()
        },
    }


def _by_chain(run: Run, values: Floats) -> Floats:
    chains = 1 if run.chains is None else len(run.chains.statistics["lp"])
    return values.reshape(chains, -1, *values.shape[1:])


def left_out(problem: GPProblem, posterior: FittedGP) -> list[Latent]:
    """For each draw, each row's latent value given all the other rows, in the user's units."""
    numbers = range(len(posterior))
    return [problem.sized(posterior.left_out(number), problem.rows) for number in numbers]


def log_likelihood(
    problem: GPProblem, posterior: FittedGP, run: Run, latents: list[Latent]
) -> Floats:
    """Each row's log density under each of the `left_out` latents (Bürkner et al., 2021)."""
    rows, family = problem.rows, problem.likelihood

    def one(number: int, latent: Latent) -> Floats:
        if not family.is_conjugate:
            return rows.weight * family.at(posterior.sites(number)).log_density(rows.y, latent)
        # A row's copies are left out together: they are one row with less noise, and a constant.
        once = family.log_density(rows.y, latent._replace(size=latent.size / rows.weight**0.5))
        copies = (rows.weight - 1) * np.log(2 * np.pi * latent.size[0] ** 2) + np.log(rows.weight)
        return once - copies / 2

    return _by_chain(run, np.array([one(*numbered) for numbered in enumerate(latents)]))


def _replicates(
    problem: GPProblem, posterior: FittedGP, latents: list[Latent], rng: np.random.Generator
) -> Floats:
    """Targets from the distributions that `log_likelihood` scores.

    Importance weights take a row out of the hyperparameters' posterior only. A draw of the function
    given all the rows would still have seen it.
    """
    f = np.concatenate([rng.normal(latent.mean, np.sqrt(latent.variance)) for latent in latents])
    size = np.concatenate([latent.size for latent in latents])
    return problem.likelihood.over(posterior.draws, np.arange(len(latents))).draw(f, size, rng)


def _prior_sites(posterior: FittedGP, run: Run) -> Sites:
    degrees = np.array(run.degree) if isinstance(run.degree, tuple) else None

    def one(arguments: Arguments, key: jax.Array) -> dict[str, jax.Array]:
        prior, keys = arguments.unpack(), jax.random.split(key)
        if degrees is not None:
            prior = prior._replace(degree=jax.random.choice(keys[0], degrees))
        with handlers.trace() as trace, handlers.seed(rng_seed=keys[1]):
            sites = hyperparameters(prior, posterior.data.likelihood)
        if "degree" in posterior.draws:
            sites["degree"] = trace["degree"]["value"] if degrees is None else prior.degree
        return sites

    arguments = Arguments.of(with_degree(posterior.prior, run.degree))
    keys = jax.random.split(jax.random.key(0), _PRIOR_DRAWS)
    return jax.device_get(jax.lax.map(lambda key: one(arguments, key), keys))


def _parameters(
    problem: GPProblem, posterior: FittedGP, draws: Sites, slopes: Floats | None = None
) -> Sites:
    """The means, the noise and the task covariance in the user's units; the rest as they are."""
    scale = problem.units.scale[:-1]
    require_matrices(3 * len(draws["mean"]), len(scale), "to_arviz", "Use summary().")
    each = ({name: x[i] for name, x in draws.items()} for i in range(len(draws["mean"])))
    B = np.array([task_covariance(posterior, sites, slopes) for sites in each])
    named = draws | {
        "mean": problem.latent(draws["mean"], np.arange(len(scale))),
        "task_covariance": B * np.outer(scale, scale),
    }
    if posterior.prior.kernel is None:
        named["W"] = np.zeros((len(B), 1, len(scale)))
    if posterior.prior.integrate_means:
        del named["mean"]
    if "noise" in draws:
        named["noise"] = scale * draws["noise"] * named.pop("noise_ratio", 1.0)
    return named


def groups(problem: GPProblem, posterior: FittedGP, run: Run, pointwise: bool) -> dict[str, Sites]:
    rows = problem.rows
    after = _parameters(problem, posterior, posterior.draws, line_slopes(posterior))
    before = _parameters(problem, posterior, _prior_sites(posterior, run))
    out: dict[str, dict[str, np.ndarray]] = {
        "posterior": {name: _by_chain(run, x) for name, x in after.items()},
        "prior": {name: x[None] for name, x in before.items()},
        "observed_data": {"y": rows.y},
        "constant_data": {"row_task": rows.task, "row_position": rows.position},
    }
    if pointwise:
        latents = left_out(problem, posterior)
        out["log_likelihood"] = {"y": log_likelihood(problem, posterior, run, latents)}
        replicates = _replicates(problem, posterior, latents, np.random.default_rng(0))
        out["posterior_predictive"] = {"y": _by_chain(run, replicates)}
    return out
