"""Fit the GP by MAP or by NUTS, and judge the fit."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mthol.estimators.base import Fitted
from mthol.estimators.degree_choice import choose_degree
from mthol.gp.distribution import fix_solver
from mthol.gp.model import GPPrior, nominal_covariance
from mthol.gp.nuts import sample_gp
from mthol.gp.posterior import FittedGP
from mthol.gp.problem import GPProblem
from mthol.gp.search import search_in_stages
from mthol.gp.solvers.base import Solver
from mthol.gp.solvers.failures import REMEDIES
from mthol.gp.start import starting_points
from mthol.inference.degree import Degree
from mthol.inference.diagnostics import Diagnostics
from mthol.inference.logistic import link_log_odds
from mthol.inference.nuts import Chains, Sampler
from mthol.inference.search import Found, Search, sites_at
from mthol.kernels import Kernel
from mthol.linalg.cg import Status
from mthol.linear.two_level import Floats, normal_log_density

_LEAST_TASKS_FOR_A_SPREAD = 8


class GPRun(NamedTuple):
    """How a fit was made, and with which solver. MAP has no chains and no diagnostics."""

    chains: Chains | None
    degree: Degree
    diagnostics: Diagnostics | None
    solver: str
    approximate: bool
    gradients: Floats | None = None


class _Mode(NamedTuple):
    problem: GPProblem
    posterior: FittedGP
    found: Found
    solver: Solver


def _spreads_to_learn(problem: GPProblem, prior: GPPrior) -> tuple[str, ...]:
    wanted = {
        "noise_spread": problem.link is None,
        "mean_factor": problem.units.pools_means,
        "loading_scale": prior.rank < prior.num_tasks,
    }
    return tuple(k for k in wanted if wanted[k] and prior.num_tasks >= _LEAST_TASKS_FOR_A_SPREAD)


def _fit_mode(
    problem: GPProblem, kernel: Kernel, degree: float, solver: Solver, search: Search, stage: str
) -> _Mode:
    data = problem.data(solver.memory_budget)
    prior = problem.prior(kernel, degree)
    nominal = nominal_covariance(data, prior)
    used = solver.resolve(nominal)
    if not used.keeps_covariance:
        solver = used = fix_solver(used, nominal)
    prior = prior._replace(integrate_means=used.is_dense)
    searched = prior._replace(learned=_spreads_to_learn(problem, prior))
    found, used = search_in_stages(data, searched, used, search, stage, solver.is_automatic)
    solver = solver.informed_by(used)
    sites = sites_at(data, searched, found.latent)
    # From here on the spreads are taken as known, by NUTS too.
    spreads = {name: float(sites.pop(name)) for name in searched.learned}
    factor, units = spreads.get("mean_factor", 1.0), problem.units
    problem = problem._replace(units=units._replace(mean_spread=factor * units.mean_spread))
    noise_spread = spreads.get("noise_spread", prior.noise_spread)
    prior = prior._replace(mean_scale=factor * prior.mean_scale, noise_spread=noise_spread)
    draws = {name: x[None] for name, x in sites.items()}
    return _Mode(problem, FittedGP(data, prior, solver, draws, problem.new_mean_scale), found, used)


def _trouble(found: Found, search: Search) -> list[str]:
    if found.status:
        return [REMEDIES[Status(found.status)]]
    if found.converged:
        return []
    remedy = "Raise max_steps"
    if len(found.seconds) < search.max_steps:
        remedy = "The kernel may not be smooth in its hyperparameters: try optimizer='adagrad'"
    return [
        f"The search for the mode had not converged after {len(found.seconds)} steps. {remedy}."
    ]


def held_out_log_density(problem: GPProblem, posterior: FittedGP, rows: Any) -> Floats:
    """After MAP: the log density of each of these rows, in the user's units."""
    mean, variance, noise = (x[0] for x in posterior.moments(problem.inputs(rows.X), rows.task))
    if problem.link is not None:
        return -np.logaddexp(
            0, (1 - 2 * rows.y) * link_log_odds(mean[None], variance[None], problem.link)
        )
    offset, scale = problem.units.of(rows.task)
    known = 0.0 if rows.row_noise is None else rows.row_noise
    return normal_log_density(rows.y, offset + scale * mean, scale**2 * (variance + noise) + known)


def _is_approximate(solver: Solver, problem: GPProblem) -> bool:
    return solver.is_approximate or problem.link is not None


def fit_map(
    problem: GPProblem,
    kernel: Kernel,
    degrees: Any,
    solver: Solver,
    search: Search,
    rng: np.random.Generator,
) -> Fitted:
    """Find the mode, at the best of the degrees if there are several."""
    rows = problem.rows

    def score(held_out: NDArray[np.bool_], number: int) -> Iterator[tuple[Floats, bool]]:
        train, test = problem._replace(rows=rows.take(~held_out)), rows.take(held_out)
        for j, t in enumerate(degrees):
            mode = _fit_mode(train, kernel, t, solver, search, f"fold-{number}-{j}")
            yield (
                held_out_log_density(train, mode.posterior, test),
                not _trouble(mode.found, search),
            )

    if isinstance(degrees, tuple) and problem.num_tasks == 1:
        degrees = degrees[0]
    degree, attributes, troubles = choose_degree(degrees, rows.task, rows.weight, score, rng)
    mode = _fit_mode(problem, kernel, degree, solver, search, "mode")
    run = GPRun(
        None,
        degree,
        None,
        type(mode.solver).__name__,
        _is_approximate(mode.solver, problem),
        mode.found.gradients,
    )
    attributes.update(_problem=mode.problem, _posterior=mode.posterior, _run=run)
    return Fitted(attributes, " ".join(troubles + _trouble(mode.found, search)) or None)


def fit_nuts(
    problem: GPProblem,
    kernel: Kernel,
    degree: Degree,
    solver: Solver,
    search: Search,
    sampler: Sampler,
    rng: np.random.Generator,
) -> Fitted:
    """Sample from about the mode, where any pivots are fixed, and judge the run."""
    mode = _fit_mode(
        problem,
        kernel,
        max(degree, 1.0) if isinstance(degree, float) else 2.0,
        solver,
        search,
        "mode",
    )
    data, prior = mode.posterior.data, mode.posterior.prior
    sites = mode.posterior.sites(0)
    fixed = fix_solver(mode.solver, mode.posterior.distribution(sites, sites["mean"])[0].covariance)
    sampler = sampler._replace(serial=fixed.mesh is not None)
    chains = sample_gp(
        data,
        prior,
        fixed,
        degree,
        mode.found.latent,
        starting_points(data, prior).widths,
        sampler,
        rng,
    )
    status = int(chains.draws.pop("solver_status").max())
    draws = {name: np.concatenate(x) for name, x in chains.draws.items()}
    posterior = FittedGP(data, prior, mode.posterior.solver, draws, mode.problem.new_mean_scale)

    # W is known only up to a rotation, so WᵀW is judged. A discrete degree is summed out.
    hidden = {"W", "degree"} if isinstance(degree, tuple) else {"W"}
    hidden |= {"mean"} if prior.integrate_means else set()
    quantities = {name: x for name, x in chains.draws.items() if name not in hidden}
    if "W" in draws:
        W = chains.draws["W"]
        quantities["the task covariance"] = W[..., :30].mT @ W
    diagnostics = Diagnostics.of(quantities, chains.statistics["diverging"])
    trouble = diagnostics.trouble(sampler.target_accept, "try a simpler kernel, or an exact solver")
    if status:
        trouble = " ".join(filter(None, [REMEDIES[Status(status)], trouble]))
    unsampled = 2.0 if degree == "auto" else degree
    attributes = {
        "_problem": mode.problem,
        "_posterior": posterior,
        "_run": GPRun(
            chains, degree, diagnostics, type(fixed).__name__, _is_approximate(fixed, problem)
        ),
        "degree_": float(np.mean(draws.get("degree", unsampled))),
    }
    return Fitted(attributes, trouble)
