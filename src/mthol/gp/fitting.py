"""From checked rows to a `GPFit`: by MAP, or by NUTS from the mode."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from mthol.arrays import Floats, Mask
from mthol.gp.averaging import POINTS, around_mode
from mthol.gp.distribution import fix_solver
from mthol.gp.fit import GPFit
from mthol.gp.noise import NoiseRatios
from mthol.gp.nuts import sample_gp
from mthol.gp.posterior import FittedGP, Sites
from mthol.gp.prior import GPPrior
from mthol.gp.problem import GPProblem
from mthol.gp.search import search_in_stages
from mthol.gp.solvers.base import Solver
from mthol.gp.solvers.failures import REMEDIES
from mthol.gp.start import nominal_covariance, sites_at, starting_points
from mthol.inference.degree import Degree, choose_degree
from mthol.inference.diagnostics import Diagnostics
from mthol.inference.fit import Run
from mthol.inference.numerics import numerics
from mthol.inference.nuts import Sampler
from mthol.inference.search import Found, Search
from mthol.likelihoods import NAMED, Classes
from mthol.likelihoods.mixtures import Latent
from mthol.likelihoods.squash import Squash
from mthol.linalg.cg import Status
from mthol.tables.schema import Rows, Schema

_LEAST_TASKS_FOR_A_SPREAD = 8
_MOST_ROWS_TO_AVERAGE = 5000
# The mean share of a row's fitted latent value that comes from its own target.
_HIGH_LEVERAGE = 0.15


class _Inferred(NamedTuple):
    """``solver`` is the one that did the work, and ``found`` the search under ``searched``."""

    problem: GPProblem
    posterior: FittedGP
    found: Found
    searched: GPPrior
    solver: Solver
    run: Run
    troubles: list[str]


def _spreads_to_learn(problem: GPProblem, prior: GPPrior) -> tuple[str, ...]:
    held = prior.held or {}
    learns_noise = problem.likelihood.has_noise and "noise" not in held
    wanted = {
        "noise_spread": learns_noise and not prior.common_noise,
        "mean_factor": problem.units.pools_means and prior.means,
        "loading_scale": 0 < prior.rank < prior.num_tasks - 1 and not {"W", "scale"} & set(held),
    }
    return tuple(k for k in wanted if wanted[k] and prior.num_tasks >= _LEAST_TASKS_FOR_A_SPREAD)


def _troubles(found: Found, search: Search) -> list[str]:
    if found.status:
        return [REMEDIES[Status(found.status)]]
    remedy = "Raise max_steps"
    if len(found.seconds) < search.max_steps:
        remedy = "The kernel may not be smooth in its hyperparameters: try optimizer='adagrad'"
    message = f"The search for the mode had not converged after {len(found.seconds)} steps."
    return [f"{message} {remedy}."] * (not found.converged)


def _fit_mode(
    problem: GPProblem, prior: GPPrior, degree: float, solver: Solver, search: Search, stage: str
) -> _Inferred:
    data, prior = problem.data(solver.memory_budget), prior._replace(degree=degree)
    used = solver.resolve(nominal := nominal_covariance(data, prior))
    if not used.keeps_covariance:
        solver = used = fix_solver(used, nominal)
    prior = prior._replace(integrate_means=prior.integrate_means or used.is_direct)
    searched = prior._replace(learned=_spreads_to_learn(problem, prior))
    found, used = search_in_stages(data, searched, used, search, stage, solver.is_automatic)
    sites = sites_at(data, searched, found.latent)
    # From here on the spreads are taken as known, by NUTS too.
    spreads = {name: float(sites.pop(name)) for name in searched.learned}
    factor, units = spreads.get("mean_factor", 1.0), problem.units
    problem = problem._replace(units=units._replace(mean_spread=factor * units.mean_spread))
    noise_spread = spreads.get("noise_spread", prior.noise_spread)
    prior = prior._replace(mean_scale=factor * prior.mean_scale, noise_spread=noise_spread)
    draws = {name: x[None] for name, x in sites.items()}
    posterior = FittedGP(data, prior, solver.informed_by(used), draws, problem.new_mean_scale)
    run = Run(degree, gradients=found.gradients)
    return _Inferred(problem, posterior, found, searched, used, run, _troubles(found, search))


def held_out_log_density(problem: GPProblem, posterior: FittedGP, rows: Rows) -> Floats:
    """After MAP: the log density of each of these rows, in the user's units."""
    latent = posterior.latent(problem.inputs(rows.X, rows.levels), rows.task, np.zeros(1, int))
    return problem.likelihood.at(posterior.sites(0)).log_density(
        rows.y, problem.sized(latent, rows)
    )


def _fit_map(
    problem: GPProblem,
    prior: GPPrior,
    degrees: Degree,
    solver: Solver,
    search: Search,
    rng: np.random.Generator,
) -> _Inferred:
    """Find the mode, at the best of the degrees if there are several."""
    rows = problem.rows

    def score(degrees: tuple[float, ...], held: Mask, number: int) -> Iterator[tuple[Floats, bool]]:
        train, test = problem._replace(rows=rows.take(~held)), rows.take(held)
        for j, t in enumerate(degrees):
            mode = _fit_mode(train, prior, t, solver, search, f"fold-{number}-{j}")
            yield held_out_log_density(train, mode.posterior, test), not mode.troubles

    if isinstance(degrees, tuple) and not prior.rank:
        degrees = degrees[0]
    degree, scores, troubles = choose_degree(degrees, rows.task, rows.weight, score, rng)
    mode = _fit_mode(problem, prior, degree, solver, search, "mode")
    return mode._replace(run=mode.run._replace(scores=scores), troubles=troubles + mode.troubles)


def _sample(
    mode: _Inferred, degree: Degree, sampler: Sampler, rng: np.random.Generator
) -> _Inferred:
    """Sample from about the mode, where any pivots are fixed, and judge the run."""
    data, prior, start = mode.posterior.data, mode.posterior.prior, mode.found.latent
    fixed = fix_solver(mode.solver, mode.posterior.prior_covariance(0))
    sampler = sampler._replace(serial=fixed.mesh is not None)
    widths = starting_points(data, prior).widths
    if "noise_offsets" in start:
        start = start | {"log_noise": np.log(mode.posterior.draws["noise"][0])}
    chains = sample_gp(data, prior, fixed, degree, start, widths, sampler, rng)
    status = int(chains.draws.pop("solver_status").max())
    draws = {name: np.concatenate(x) for name, x in chains.draws.items()}

    # W is known only up to a rotation, so WᵀW is judged. A discrete degree is summed out.
    hidden = {"W", "degree"} if isinstance(degree, tuple) else {"W"}
    hidden |= set(prior.held or ()) | ({"mean"} if prior.integrate_means else set())
    quantities = {name: x for name, x in chains.draws.items() if name not in hidden}
    if "W_unit" in start:
        W = chains.draws["W"]
        quantities["the task covariance"] = W[..., :30].mT @ W
    diagnostics = Diagnostics.of(quantities, chains.statistics["diverging"])
    trouble = diagnostics.trouble(sampler.target_accept, "try a simpler kernel, or an exact solver")
    return mode._replace(
        posterior=replace(mode.posterior, draws=draws),
        solver=fixed,
        run=Run(degree, chains, diagnostics),
        troubles=[text for text in (REMEDIES.get(Status(status)), trouble) if text],
    )


def _left_out(mode: _Inferred) -> Latent:
    return mode.problem.sized(mode.posterior.left_out(0), mode.problem.rows)


def _misfit(mode: _Inferred, solver: Solver, search: Search) -> str | None:
    """The likelihood's own test of itself, on each row's prediction from the others.

    A rough function can take up the targets' extra dispersion, and so hide it. Where the function
    follows single rows, the test is repeated on a fit that has a parameter for the dispersion.
    """
    problem, left_out = mode.problem, cache(partial(_left_out, mode))
    rows, family = problem.rows, problem.likelihood.at(mode.posterior.sites(0))
    if (found := family.misfit(rows.y, rows.weight, left_out)) or family.wider is None:
        return found
    given = (jnp.asarray(x) for x in (rows.y, left_out().mean[0], rows.sizes))
    ratio = left_out().variance[0] * np.asarray(family.curvature(*given))
    if np.average(ratio / (1 + ratio), weights=rows.weight) < _HIGH_LEVERAGE:
        return None
    wider = problem._replace(likelihood=NAMED[family.wider]())
    again = _fit_mode(wider, mode.posterior.prior, mode.run.mean_degree, solver, search, "wider")
    smoother = _left_out(again)
    lead = family.log_density(rows.y, left_out())
    lead -= wider.likelihood.at(again.posterior.sites(0)).log_density(rows.y, smoother)
    # A lead of three standard errors on left-out rows shows that the roughness is real.
    if rows.weight @ lead > 3 * np.sqrt(rows.weight @ lead**2):
        return None
    return family.misfit(rows.y, rows.weight, lambda: smoother)


def _around(mode: _Inferred) -> Sites | None:
    """With many rows the hyperparameters are all but known, and each point would be costly."""
    data, solver = mode.posterior.data, mode.solver
    costly = len(data.y) > _MOST_ROWS_TO_AVERAGE or solver.is_stochastic
    if costly or mode.troubles or not mode.found.latent:
        return None
    found = around_mode(data, mode.searched, solver, mode.found.latent)
    return found and {name: found[name] for name in mode.posterior.draws}


def _with_own_noise(fit: GPFit, mode: _Inferred, rng: np.random.Generator) -> GPFit:
    """Give the draws each task's ratio to the common noise, from the residuals at the mode."""
    num_tasks = fit.problem.num_tasks
    ratios = NoiseRatios.learn(mode.problem.rows, _left_out(mode), num_tasks)
    if fit.run.chains is None:
        drawn = ratios.typical()
    else:
        drawn = ratios.quantiles(rng.random((fit.num_draws, num_tasks)))
    around = fit.around
    if around is not None:
        midpoints = (np.arange(POINTS)[:, None] + 0.5) / POINTS
        around = around | {"noise_ratio": ratios.quantiles(midpoints)}
    return replace(fit, draws=fit.draws | {"noise_ratio": drawn}, around=around)


def fit_gp(
    schema: Schema,
    problem: GPProblem,
    prior: GPPrior,
    degree: Degree,
    solver: Solver,
    search: Search,
    sampler: Sampler | None,
    rng: np.random.Generator,
) -> GPFit:
    """By NUTS if there is a ``sampler``, and otherwise by MAP."""
    if sampler is None:
        mode = found = _fit_map(problem, prior, degree, solver, search, rng)
    else:
        first = max(degree, 1.0) if isinstance(degree, float) else 2.0
        mode = _fit_mode(problem, prior, first, solver, search, "mode")
        found = _sample(mode, degree, sampler, rng)
    family, posterior = problem.likelihood, found.posterior
    fit = GPFit(
        schema=schema,
        likelihood=family,
        parameters={name: posterior.draws[name] for name in family.sites},
        trouble=" ".join(found.troubles) or None,
        misfit=_misfit(mode, solver, search),
        run=found.run,
        problem=found.problem,
        prior=posterior.prior,
        solver=posterior.solver,
        draws=posterior.draws,
        around=_around(mode) if sampler is None else None,
        mode=mode.found.latent,
        solver_name=type(found.solver).__name__,
        approximate=found.solver.is_approximate or not family.is_conjugate,
    ).holding(posterior)
    if prior.common_noise and "noise" not in (prior.held or {}):
        return _with_own_noise(fit, mode, rng)
    return fit


def squashed(fit: GPFit, family: Classes) -> GPFit:
    """A regression on the labels, as a classifier that is calibrated by leave-one-out."""
    rows = fit.problem.rows
    with numerics(len(rows.y)):
        left_out = fit.problem.in_units(fit.posterior.left_out(0), rows.task)
    squash = Squash.learn(family, rows.y, rows.weight, left_out)
    return replace(fit, likelihood=family, squash=squash).holding(fit.posterior)
