"""The GP's search for its mode, and the easier searches whose results start it."""

from typing import NamedTuple, Self, cast

import jax
import numpy as np

from mthol.arrays import SiteValues
from mthol.gp.covariance.matrix import Covariance
from mthol.gp.model.data import GPData
from mthol.gp.model.search.moving_frame import search_in_moving_frames
from mthol.gp.model.search.objective import covariance_at, search_model
from mthol.gp.model.search.start import (
    central_start,
    leading_starts,
    nominal_covariance,
    with_more_noise,
    with_shorter_lengths,
)
from mthol.gp.model.search.thinning import with_fewer_inputs, with_fewer_levels, with_fewer_tasks
from mthol.gp.model.term_list import GPTerms
from mthol.gp.model.terms.sizes import MOST_FULL_RANK
from mthol.gp.preconditioners.vecchia import Vecchia
from mthol.gp.solvers.auto import is_affordable
from mthol.gp.solvers.base import Solver
from mthol.gp.solvers.blocks import Blocks
from mthol.gp.solvers.cholesky import Cholesky
from mthol.gp.solvers.neighborly import Neighborly
from mthol.gp.solvers.pcg import PCG
from mthol.inference.search import Search, SearchResult, Start, search_mode
from mthol.linalg.precision import full_precision
from mthol.linalg.sparse import SparseRows
from mthol.programs import program
from mthol.rules import Rules

# A search whose result only starts another ends this many times sooner in its gain.
_VERY_LOOSE = 100.0
_LOOSE = 10.0
# Tasks with this many rows first find their loadings without the penalty, in so many steps.
_ROWS_FOR_FREE_LOADINGS = 20
_FREE_STEPS = 25
_MOST_ROWS_TO_RESTART = 400
# PCG's solves then cost under 0.0004 nats a row, which is about the error of its probes.
_SEARCH_TOLERANCE = 0.02
_LEAST_ROWS_FOR_NEIGHBORS = 10_000
# Beyond this, one exact gradient costs more than the whole search on an approximation.
_MOST_ROWS_TO_FINISH = 20_000
# With fewer, a sample could not tell the tasks' variance from the noise.
_LEAST_SAMPLED_ROWS_A_TASK = 5


@program()
@full_precision
def _prepared(solver: PCG, covariance: Covariance) -> tuple[PCG, jax.Array, jax.Array]:
    """The solver with its preconditioner's choices held, those choices, and its log determinant."""
    return solver.prepared(covariance)


def _shapes(sites: SiteValues) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(x) for name, x in sites.items()}


class StagedSearch(NamedTuple):
    """One search. `run` does it, and derives from it the easier ones that come first."""

    data: GPData
    terms: GPTerms
    solver: Solver
    search: Search
    #: Its name in a checkpoint.
    stage: str = "mode"
    rules: Rules = Rules()

    def run(self, is_automatic: bool = False) -> tuple[SearchResult, Solver]:
        """The mode, and the solver as it was at the end. An automatic one may be tuned."""
        if (sample := self._sufficient_sample()) is not None:
            return sample.run()[0], self.solver
        start = central_start(self.data, self.terms)
        rough = self._rough_mode(start)
        if rough is not None:
            if is_automatic and self._may_try_neighbors:
                return self._by_way_of_neighbors(rough)
            if is_automatic and self.solver.is_stochastic and self.data.likelihood.is_conjugate:
                loose = self.solver._replace(tolerance=_SEARCH_TOLERANCE)
                return self._replace(solver=loose)._onward_from(rough), self.solver
            return self._onward_from(rough), self.solver
        if self.rules.shorter_starts:
            start = with_shorter_lengths(start, self.data, self.terms)
        is_small = self.data.num_rows <= _MOST_ROWS_TO_RESTART
        leads = leading_starts(start, self.terms)
        if self.rules.restarts and is_small and self.terms.rank and len(leads) > 1:
            return self._best_of_leads(start, leads), self.solver
        start = with_more_noise(start)
        if self._frees_loadings_first:
            start = self._with_free_loadings(start)
        return self.starting_at(start), self.solver

    def starting_at(self, start: Start) -> SearchResult:
        """The search itself, with no easier one before it."""
        model = search_model(self.data, self.terms, self.solver)
        is_exact_lbfgs = self.solver.is_direct and self.search.optimizer is None
        is_final = self.search.looseness == 1
        learns_matrix = "W_unit" in start.points[0] and self.terms.num_tasks <= MOST_FULL_RANK
        suits_frames = (
            is_exact_lbfgs and is_final and learns_matrix and self.terms.noise is not None
        )
        # A diagonal in B keeps the tasks from being nearly dependent.
        has_diagonal = "own_scale" in self.terms.positive_priors()
        if suits_frames and not has_diagonal and self.rules.moving_frame:
            return search_in_moving_frames(model, self.terms, start, self.search, self.stage)
        return search_mode(model, start, self.search, self.stage)

    def _part(self, name: str, **changes: float) -> Self:
        """A stage of this search, with these fields of its `Search` changed."""
        search = self.search._replace(**changes)  # type: ignore[arg-type]
        return self._replace(search=search, stage=f"{self.stage}-{name}")

    def _onward_from(self, rough: SearchResult) -> SearchResult:
        widths = central_start(self.data, self.terms).widths
        return self.starting_at(Start([rough.latent], widths, rough.memory))

    # Small tables: several local modes.

    def _best_of_leads(self, start: Start, leads: list[Start]) -> SearchResult:
        """Each lead is held for a rough search, and then let go.

        So is the spread of the noises, or a task with few rows would be all noise under any lead.
        The less credible the loadings, the fewer leads are tried, beside the plain start.
        """
        noise = self.terms.noise and self.terms.noise.with_known_spread()
        held = self._replace(terms=self.terms._replace(noise=noise))
        credibility = self.terms.related and self.terms.related.credibility
        count = round(len(leads) * (credibility or 1.0))
        modes = [self.starting_at(with_more_noise(start))] if count < len(leads) else []
        for number, lead in enumerate(leads[:count]):
            led = held._part(f"led-{number}", looseness=_LOOSE).starting_at(lead)
            modes.append(self._part(str(number)).starting_at(start._replace(points=[led.latent])))
        return min(modes, key=lambda mode: mode.loss)

    # A W of low rank.

    @property
    def _frees_loadings_first(self) -> bool:
        """From an arbitrary W, the penalty would remove the loadings before they found structure.

        Smaller tasks are left to it, since loadings that start free would fit their noise.
        """
        has_penalty = self.terms.related is not None and self.terms.related.learns_spread
        return has_penalty and self.data.num_rows >= _ROWS_FOR_FREE_LOADINGS * self.terms.num_tasks

    def _with_free_loadings(self, start: Start) -> Start:
        brief = self._part("free", max_steps=min(self.search.max_steps, _FREE_STEPS))
        brief = brief._replace(terms=self.terms.with_related(penalty_weight=0.0))
        latent = brief.starting_at(start).latent
        return start._replace(points=[latent | {"log_loading_scale": latent["log_size"][None]}])

    # Large tables.

    def _rough_mode(self, start: Start) -> SearchResult | None:
        """Where the last fit ended; or for L-BFGS, the mode on a share of the rows."""
        last = self.search.last
        if last and _shapes(last) == _shapes(start.points[0]):
            return SearchResult.at(last)
        thin = None if self.search.optimizer is not None else self._thinned()
        return None if thin is None else thin.run()[0]

    def _sufficient_sample(self) -> Self | None:
        """The search on some of many tasks or levels, if it can stand for that on them all."""
        if not isinstance(self.solver, Blocks) or self.data.num_rows <= _MOST_ROWS_TO_FINISH:
            return None
        if self.terms.has_task_sites or (thin := self._thinned()) is None:
            return None
        shows_tasks = thin.data.num_rows >= _LEAST_SAMPLED_ROWS_A_TASK * self.terms.num_tasks
        return thin._replace(search=self.search) if shows_tasks else None

    def _thinned(self) -> Self | None:
        thin = self._part("thin", looseness=_VERY_LOOSE)
        if isinstance(self.solver, Blocks):
            whole = self.data, self.terms
            if (sample := with_fewer_levels(*whole) or with_fewer_tasks(*whole)) is None:
                return None
            fewer, terms = sample
            solver = Blocks().resolve(nominal_covariance(fewer, terms))
            return thin._replace(data=fewer, terms=terms, solver=solver)
        if not (self.solver.is_stochastic or self.solver.is_dense):
            return None
        if (few := with_fewer_inputs(self.data, self.terms.num_tasks)) is None:
            return None
        if is_affordable(few.num_rows, few.rows.y.dtype, self.solver.memory_budget):
            thin = thin._replace(solver=Cholesky())
        return thin._replace(data=few)

    @property
    def _may_try_neighbors(self) -> bool:
        data, solver = self.data, self.solver
        is_scattered = data.grid is None and not isinstance(data.rows.X, SparseRows)
        is_large = data.num_rows >= _LEAST_ROWS_FOR_NEIGHBORS
        is_plain_pcg = solver.is_stochastic and solver.mesh is None
        return is_plain_pcg and is_large and is_scattered and data.likelihood.is_conjugate

    def _by_way_of_neighbors(self, rough: SearchResult) -> tuple[SearchResult, Solver]:
        """Where Vecchia's approximation is the closer, go to its mode and precondition by it."""
        solver = cast(PCG, self.solver)
        vecchia = solver.with_preconditioner(Vecchia())
        covariance = covariance_at(self.data, self.terms, rough.latent)
        _, neighbors, vecchia_log_det = _prepared(vecchia, covariance)
        _, _, log_det = _prepared(solver, covariance)
        # Each exceeds the true one by about its approximation's divergence from the truth.
        if not vecchia_log_det < log_det:
            return self._onward_from(rough), solver
        near = self._part("near", looseness=max(self.search.looseness, _LOOSE))
        near_mode = near._replace(solver=Neighborly(neighbors))._onward_from(rough)
        if self.data.num_rows > _MOST_ROWS_TO_FINISH:
            return near_mode, vecchia
        vecchia, _, _ = _prepared(vecchia, covariance_at(self.data, self.terms, near_mode.latent))
        return self._replace(solver=vecchia)._onward_from(near_mode), vecchia
