"""What the linear regressor and classifier share: fitting, and describing the fit."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mthol.estimators import settings, summary
from mthol.estimators.base import Fitted
from mthol.estimators.bayesian import BayesianEstimator
from mthol.estimators.mapped import MappedEstimator
from mthol.inference import progress, relations
from mthol.inference.mixtures import spaced
from mthol.linear import export as linear_export
from mthol.linear import omega
from mthol.linear.calibration import calibrate
from mthol.linear.evidence import Evidence, fit_evidence
from mthol.linear.fitting import Run, Units, fit_map, fit_nuts, to_problem
from mthol.linear.posterior import Posterior, Tasks
from mthol.linear.problem import Problem
from mthol.linear.two_level import Floats
from mthol.tables.schema import Rows, Schema

_INTERVAL_DRAWS = 4000
_MATRIX_DRAWS = 1000


class LinearEstimator(BayesianEstimator, MappedEstimator):
    _binary: ClassVar[bool]
    _problem: Problem
    _units: Units
    _posterior: Posterior
    _run: Run
    _positions: Tasks
    coef_: Floats
    intercept_: Floats

    def __init__(
        self,
        task_column: Any = None,
        *,
        degree: Any = 2,
        inference: str = "map",
        shared_columns: Any = None,
        kernel: Any = None,
        num_components: int | None = 200,
        standardize: bool = True,
        max_steps: int = 20_000,
        num_chains: int = 4,
        num_warmup: int = 500,
        num_samples: int = 2000,
        target_accept: float | None = None,
        parameterization: str = "auto",
        progress: bool = True,
        checkpoint: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.task_column = task_column
        self.degree = degree
        self.inference = inference
        self.shared_columns = shared_columns
        self.kernel = kernel
        self.num_components = num_components
        self.standardize = standardize
        self.max_steps = max_steps
        self.num_chains = num_chains
        self.num_warmup = num_warmup
        self.num_samples = num_samples
        self.target_accept = target_accept
        self.parameterization = parameterization
        self.progress = progress
        self.checkpoint = checkpoint
        self.random_state = random_state

    def _scales(self, problem: Problem) -> Evidence:
        """What MAP takes from the Gaussian hierarchy, which is the same at every degree."""
        return calibrate(problem, fit_evidence(problem))

    def _fit_linear(self, schema: Schema, rows: Rows, alike: bool) -> Fitted:
        inference = settings.choice("inference", self.inference, ["map", "nuts"])
        degree = settings.degree(self.degree, inference)
        max_steps = settings.count("max_steps", self.max_steps)
        forms = ["auto", "centered", "noncentered"]
        form = settings.choice("parameterization", self.parameterization, forms)
        rng = settings.generator(self.random_state)
        shared = np.zeros(rows.X.shape[1], bool)
        if self.kernel is None:
            shared = schema.mask("shared_columns", self.shared_columns)
        elif self.shared_columns is not None:
            raise ValueError("A kernel mixes the columns, so none can be shared. Drop one of them.")
        problem, units = to_problem(rows, len(schema.tasks), shared, self._binary, alike)
        sampler = settings.sampler(self, problem.num_tasks * int(problem.varying.sum()), rows)
        with settings.numerics(problem.X.shape[1]):
            if inference == "map":
                with progress.shown(bool(self.progress)):
                    fitted = fit_map(problem, self._scales, degree, max_steps, rng)
            else:
                fitted = fit_nuts(problem, degree, form, sampler, rng)
        posterior = fitted.attributes["_posterior"]
        coef, intercept = units.effects(posterior.effects[:-1])
        fitted.attributes.update(_problem=problem, _units=units, coef_=coef, intercept_=intercept)
        fitted.attributes["_positions"] = rows.position
        if not self._binary:
            fitted.attributes["noise_"] = units.y_scale * posterior.noise[:-1]
        return fitted

    def _affordable(self, draws: int) -> int:
        check_is_fitted(self)
        return min(draws, max(200, 20_000_000 // self._posterior.effects.size))

    def _effect_draws(self, most: int) -> Floats:
        count = self._affordable(most)
        return self._posterior.draws(count).all_effects

    def _population_draws(self) -> Floats:
        return self._posterior.population_draws(self._affordable(_MATRIX_DRAWS))

    def coef_interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The lower and upper ends of central intervals for ``coef_``, each of its shape."""
        effects = self._effect_draws(_INTERVAL_DRAWS)[:, :-1]
        bounds = np.quantile(effects, settings.tails(level), axis=0)
        lower, upper = self._units.effects(bounds)[0]
        return lower, upper

    def _correlation_factors(self, order: float, deviations: bool, spread: bool) -> Floats:
        sampled = spread or self._run.chains is not None
        effects = self._effect_draws(_MATRIX_DRAWS) if sampled else self._posterior.effects[None]
        scaling = self._units.inputs

        def factor(draw: Floats) -> Floats:
            slopes = draw[:-1, :-1] - deviations * draw[-1, :-1]
            return relations.correlation_factor(scaling.slopes(slopes) * scaling.std, order)

        return relations.stack(map(factor, effects), len(effects))

    def _prior_draws(self, count: int, repeat: bool) -> dict[str, Floats]:
        """Posterior draws of what ``Ω`` depends on."""
        check_is_fitted(self)
        if self._run.chains is None:
            raise ValueError("Ω needs posterior draws of W. Fit with inference='nuts'.")
        draws = self._run.chains.draws
        if "W" not in draws:
            raise ValueError("No coefficient differs between the tasks, so this model has no Ω.")
        draws = {"degree": np.full_like(draws["scale"], self.degree_), **draws}
        picked = spaced(draws["scale"].size, count, repeat)
        return {name: np.concatenate(draws[name])[picked] for name in ("W", "degree", "scale")}

    def task_covariance(self) -> pd.DataFrame:
        """The posterior mean of the prior's ``Ω``, which has no units. Needs NUTS.

        ``Ω`` describes the tasks' deviations from the shared coefficients, at the order of the
        degree. To see how alike the tasks are, use `task_correlation`.
        """
        draws = self._prior_draws(_MATRIX_DRAWS, repeat=False)
        relations.require_matrices(4, len(self.tasks_), "task_covariance")
        with settings.numerics(len(self.tasks_)):
            return self._by_task(omega.mean_covariance(draws))

    def sample_task_covariance(self, num_draws: int = 1000, *, random_state: Any = 0) -> Floats:
        """Posterior draws of ``Ω``, of shape (num_draws, tasks, tasks). Needs NUTS."""
        draws = self._prior_draws(settings.count("num_draws", num_draws), repeat=True)
        what = f"sample_task_covariance with {num_draws:,} draws"
        relations.require_matrices(num_draws + 6, len(self.tasks_), what)
        with settings.numerics(len(self.tasks_)):
            return omega.sample_covariance(draws, settings.generator(random_state))

    def _export(self, pointwise: bool) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        with settings.numerics(self._problem.X.shape[1]):
            groups = linear_export.groups(
                self._problem, self._units, self._posterior, self._run, pointwise
            )
        groups["constant_data"]["row_position"] = self._positions
        return groups, linear_export.DIMS, {}

    def _log_likelihood(self) -> tuple[Floats, Floats] | None:
        check_is_fitted(self)
        if self._run.chains is None:
            return None
        sites = linear_export.posterior_sites(self._posterior, self._run, self._binary)
        pointwise = linear_export.log_likelihood(self._problem, self._units, sites)
        return self._units.target(self._problem.y), pointwise

    def _tables(self, max_rows: int) -> tuple[int, list[str]]:
        effects = self._population_draws()
        problem, kept = self._problem, self._units.inputs.kept
        kind = np.full(len(kept), "constant", object)
        kind[kept] = np.where(problem.varying, "per task", "shared")
        lower, upper = self._units.effects(np.quantile(effects, [0.05, 0.95], axis=0))[0]
        inputs = {
            "population": self._units.effects(self._posterior.effects[-1])[0],
            "5%": lower,
            "95%": upper,
            "lowest task": self.coef_.min(0),
            "highest task": self.coef_.max(0),
            "kind": kind,
        }
        tasks = {"rows": np.bincount(problem.task), "intercept": self.intercept_}
        if hasattr(self, "noise_"):
            tasks["noise"] = self.noise_
        return len(problem.y), [
            summary.table("Coefficients", pd.DataFrame(inputs, self.input_names_), max_rows),
            summary.task_table(pd.DataFrame(tasks, self.tasks_), max_rows),
        ]
