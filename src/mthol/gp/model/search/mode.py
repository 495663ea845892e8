"""The mode of a GP's hyperparameters, and the posterior there."""

from typing import NamedTuple, Self

from mthol.gp.distribution.marginal import fix_solver
from mthol.gp.model.fitted.posterior import GPPosterior
from mthol.gp.model.problem import GPProblem
from mthol.gp.model.search.objective import hyperparameters_at
from mthol.gp.model.search.spreads import (
    charging_noise,
    learned_spreads,
    learning_spreads,
    with_known_spreads,
)
from mthol.gp.model.search.stages import StagedSearch
from mthol.gp.model.search.start import nominal_covariance
from mthol.gp.model.term_list import GPTerms
from mthol.gp.solvers.base import Solver
from mthol.gp.solvers.failures import REMEDIES
from mthol.inference.search import Search, SearchResult
from mthol.likelihoods.mixtures import Latent
from mthol.linalg.cg import Status
from mthol.programs import dense_arithmetic
from mthol.rules import Rules


class SearchSettings(NamedTuple):
    """What the estimator's arguments say of every search in one fit."""

    solver: Solver
    search: Search
    rules: Rules


class GPMode(NamedTuple):
    #: Its units and the posterior's terms take the spreads that were learned as known.
    problem: GPProblem
    posterior: GPPosterior
    #: The search that was run, with the solver that did the work.
    search: StagedSearch
    result: SearchResult

    @classmethod
    @dense_arithmetic()
    def find(cls, problem: GPProblem, terms: GPTerms, settings: SearchSettings, stage: str) -> Self:
        """``stage`` is the search's name in a checkpoint."""
        solver = settings.solver
        data = problem.data(solver.memory_budget)
        nominal = nominal_covariance(data, terms)
        working = solver.resolve(nominal)
        if not working.keeps_covariance:
            # Its inducing points are part of the model, so predictions must use the same ones.
            solver = working = fix_solver(working, nominal)
        if working.is_direct:
            terms = terms.with_integrated_means()
        searched = learning_spreads(terms, problem.units)
        if settings.rules.loadings_freedom:
            searched = charging_noise(searched)
        search = StagedSearch(data, searched, working, settings.search, stage, settings.rules)
        result, working = search.run(solver.is_automatic)

        sites = hyperparameters_at(data, searched, result.latent)
        spreads = {name: sites.pop(name) for name in learned_spreads(searched)}
        terms, units = with_known_spreads(terms, problem.units, spreads)
        draws = {name: value[None] for name, value in sites.items()}
        solver = solver.informed_by(working)
        posterior = GPPosterior(data, terms, solver, draws, units.new_mean_spread)
        return cls(
            problem._replace(units=units), posterior, search._replace(solver=working), result
        )

    @property
    def trouble(self) -> str | None:
        result = self.result
        if result.status:
            return REMEDIES[Status(result.status)]
        if result.converged:
            return None
        remedy = "Raise max_steps"
        if result.steps < self.search.search.max_steps:
            remedy = "The kernel may not be smooth in its hyperparameters: try optimizer='adagrad'"
        return f"The search for the mode had not converged after {result.steps} steps. {remedy}."

    def left_out(self) -> Latent:
        """Each row's latent value given the other rows, as the likelihood sees it."""
        return self.problem.for_likelihood(self.posterior.left_out(0), self.problem.rows)
