"""From checked rows and their terms to a `GPFit`: by MAP, or by NUTS from the mode."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, Mask, SiteValues
from mthol.gp.distribution.marginal import fix_solver
from mthol.gp.model.common_noise import NoiseRatioMasses
from mthol.gp.model.fitted.fit import GPFit
from mthol.gp.model.fitted.posterior import GPPosterior
from mthol.gp.model.misfit import misfit
from mthol.gp.model.nuts import diagnose, nuts_start, sample_gp
from mthol.gp.model.problem import GPProblem
from mthol.gp.model.search.laplace_points import NUM_POINTS, around_mode
from mthol.gp.model.search.mode import GPMode, SearchSettings
from mthol.gp.model.term_list import GPTerms
from mthol.gp.solvers.base import Solver
from mthol.gp.solvers.failures import REMEDIES
from mthol.inference.degree import Degree, choose_degree
from mthol.inference.numerics import numerics
from mthol.inference.nuts import Sampler
from mthol.inference.run import Run
from mthol.likelihoods import Classes
from mthol.likelihoods.squash import Squash
from mthol.linalg.cg import Status
from mthol.rows import Rows
from mthol.tables.schema import Schema

# With more rows the hyperparameters are all but known, and each point about them would be costly.
_MOST_ROWS_TO_AVERAGE = 5000
_MOST_DENSE_ROWS_TO_AVERAGE = 1000


class GPInference(NamedTuple):
    """What MAP or NUTS gives."""

    mode: GPMode
    #: At the mode, or at the draws.
    posterior: GPPosterior
    #: The solver that did the work.
    solver: Solver
    run: Run
    troubles: list[str | None]
    #: After MAP, the points that predictions average over.
    around: SiteValues | None = None


def held_out_log_density(problem: GPProblem, posterior: GPPosterior, rows: Rows) -> Floats:
    """At a posterior's only point: the log density of each of these rows, in the user's units."""
    _, latent = posterior.latent(problem.with_model_inputs(rows), 1)
    family = problem.likelihood.at(posterior.sites(0))
    return family.log_density(rows.y, problem.for_likelihood(latent, rows))


def _points_around(mode: GPMode) -> SiteValues | None:
    search = mode.search
    most_rows = _MOST_DENSE_ROWS_TO_AVERAGE if search.solver.is_dense else _MOST_ROWS_TO_AVERAGE
    is_costly = search.data.num_rows > most_rows or search.solver.is_stochastic
    if is_costly or mode.trouble or not mode.result.latent or not search.rules.averaging:
        return None
    points = around_mode(search, mode.result.latent)
    return points and {name: points[name] for name in mode.posterior.draws}


def _by_map(
    problem: GPProblem,
    terms: GPTerms,
    degrees: Degree,
    settings: SearchSettings,
    rng: np.random.Generator,
) -> GPInference:
    """Find the mode, at the best of the degrees if there are several."""
    rows = problem.rows

    def score(
        degrees: tuple[float, ...], held_out: Mask, fold: int
    ) -> Iterator[tuple[Floats, bool]]:
        train = problem._replace(rows=rows.take(~held_out))
        for j, t in enumerate(degrees):
            mode = GPMode.find(train, terms._replace(degree=t), settings, f"fold-{fold}-{j}")
            yield held_out_log_density(train, mode.posterior, rows.take(held_out)), not mode.trouble

    if isinstance(degrees, tuple) and not terms.uses_prior:
        degrees = degrees[0]
    degree, scores, troubles = choose_degree(degrees, rows.task, rows.weight, score, rng)
    mode = GPMode.find(problem, terms._replace(degree=degree), settings, "mode")
    return GPInference(
        mode=mode,
        posterior=mode.posterior,
        solver=mode.search.solver,
        run=Run(degree, gradients=mode.result.gradients, scores=scores),
        troubles=[*troubles, mode.trouble],
        around=_points_around(mode),
    )


def _by_nuts(
    problem: GPProblem,
    terms: GPTerms,
    degree: Degree,
    settings: SearchSettings,
    sampler: Sampler,
    rng: np.random.Generator,
) -> GPInference:
    """Sample from about the mode, where any pivots are fixed, and judge the run."""
    # Below degree 1 there is no mode.
    mode_degree = max(degree, 1.0) if isinstance(degree, float) else 2.0
    mode = GPMode.find(problem, terms._replace(degree=mode_degree), settings, "mode")
    data, terms = mode.posterior.data, mode.posterior.terms
    solver = fix_solver(mode.search.solver, mode.posterior.prior_covariance(0))
    sampler = sampler._replace(serial=solver.mesh is not None)
    start, widths = nuts_start(data, terms, mode.result.latent, mode.posterior.draws.get("noise"))
    chains = sample_gp(data, terms, solver, degree, start, widths, sampler, rng)
    status = Status(int(chains.draws.pop("solver_status").max()))
    diagnostics = diagnose(chains, terms, degree)
    last_resort = "try a simpler kernel, or an exact solver"
    return GPInference(
        mode=mode,
        posterior=mode.posterior.at({name: np.concatenate(x) for name, x in chains.draws.items()}),
        solver=solver,
        run=Run(degree, chains, diagnostics),
        troubles=[REMEDIES.get(status), diagnostics.trouble(sampler.target_accept, last_resort)],
    )


def _with_noise_ratios(inference: GPInference, rng: np.random.Generator) -> GPInference:
    """Give the draws each task's ratio to the common noise, from the residuals at the mode."""
    problem, posterior, around = inference.mode.problem, inference.posterior, inference.around
    rows = problem.likelihood.as_latent(problem.rows)
    ratios = NoiseRatioMasses.learn(rows, inference.mode.left_out(), problem.num_tasks)
    if inference.run.chains is None:
        drawn = ratios.typical()
    else:
        drawn = ratios.quantiles(rng.random((posterior.num_points, problem.num_tasks)))
    if around is not None:
        midpoints = (np.arange(NUM_POINTS)[:, None] + 0.5) / NUM_POINTS
        around = around | {"noise_ratio": ratios.quantiles(midpoints)}
    posterior = posterior.at(posterior.draws | {"noise_ratio": drawn})
    return inference._replace(posterior=posterior, around=around)


def fit_gp(
    schema: Schema,
    problem: GPProblem,
    terms: GPTerms,
    degree: Degree,
    settings: SearchSettings,
    sampler: Sampler | None,
    rng: np.random.Generator,
) -> GPFit:
    """By NUTS if there is a ``sampler``, and otherwise by MAP."""
    if sampler is None:
        inference = _by_map(problem, terms, degree, settings, rng)
    else:
        inference = _by_nuts(problem, terms, degree, settings, sampler, rng)
    shares_noise = terms.noise and (terms.noise.is_common or terms.noise.credibility is not None)
    if shares_noise and "noise" not in terms.held and settings.rules.own_noise:
        inference = _with_noise_ratios(inference, rng)
    family, posterior = problem.likelihood, inference.posterior
    is_checkable = family.has_noise or family.has_log_link
    if problem.timeline is not None and is_checkable and settings.rules.backtest:
        posterior.backtest = inference.mode.posterior.backtested(problem.timeline.column)
    fit = GPFit(
        schema=schema,
        likelihood=family,
        parameters={name: posterior.draws[name] for name in family.sites},
        trouble=" ".join(filter(None, inference.troubles)) or None,
        misfit=misfit(inference.mode, settings),
        run=inference.run,
        problem=inference.mode.problem,
        terms=posterior.terms,
        solver=posterior.solver,
        draws=posterior.draws,
        around=inference.around,
        mode=inference.mode.result.latent,
        solver_name=type(inference.solver).__name__,
        backtest=posterior.backtest,
        is_approximate=inference.solver.is_approximate or not family.is_conjugate,
    )
    return fit.reusing(posterior)


def squashed(fit: GPFit, family: Classes) -> GPFit:
    """A regression on the labels, as a classifier that is calibrated by leave-one-out."""
    rows = fit.problem.rows
    with numerics(rows.num_rows):
        left_out = fit.problem.in_units(fit.at_draws.left_out(0), rows.task)
    squash = Squash.learn(family, rows.y, rows.weight, left_out)
    return replace(fit, likelihood=family, squash=squash).reusing(fit.at_draws)
