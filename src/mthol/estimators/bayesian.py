"""What the four estimators under the high-order prior share: how they report a fit."""

from abc import abstractmethod
from typing import Any

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mthol.estimators import settings, summary
from mthol.estimators.base import TableEstimator
from mthol.inference import arviz, relations
from mthol.linear.two_level import Floats


class BayesianEstimator(TableEstimator):
    degree: Any
    inference: str
    max_steps: int
    random_state: Any
    degree_: float
    _run: Any

    @abstractmethod
    def _correlation_factors(self, order: float, deviations: bool, spread: bool) -> Floats:
        """``(draws, tasks, k)`` factors; after MAP the mode's alone, unless ``spread`` is asked."""

    @abstractmethod
    def _export(self, pointwise: bool) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        """ArviZ's groups, their variables' dimensions, and further attributes."""

    @abstractmethod
    def _log_likelihood(self) -> tuple[Floats, Floats] | None:
        """The targets, and their ``(chains, draws, rows)`` log likelihood; None after MAP."""

    @abstractmethod
    def _tables(self, max_rows: int) -> tuple[int, list[str]]:
        """The number of rows, and the model's own parts of the summary."""

    def _required_state(self) -> list[str]:
        return [*super()._required_state(), "_problem", "_posterior", "_run", "degree_"]

    def _by_task(self, matrix: Floats) -> pd.DataFrame:
        return pd.DataFrame(matrix, self.tasks_, self.tasks_)

    def task_correlation(self, order: float = 1, *, deviations: bool = False) -> pd.DataFrame:
        """How alike the tasks are: ``B^order``, scaled to a unit diagonal.

        For a GP, ``B`` is the task covariance. For a linear model it is ``CᵀC``, where the columns
        of ``C`` are the coefficients on standardised inputs. Order 2 adds links through a third
        task. It is taken at the mode after MAP, and is the posterior mean after NUTS.

        Parameters
        ----------
        order : float, default 1
            Any number above 0.
        deviations : bool, default False
            Leave out what all the tasks share. What remains sums to about 0, so a few tasks will
            look opposed even when they are much alike.

        Returns
        -------
        DataFrame labelled by task
        """
        check_is_fitted(self)
        relations.require_matrices(2, len(self.tasks_), "task_correlation")
        factors = self._correlation_factors(settings.positive("order", order), deviations, False)
        return self._by_task(relations.mean_correlation(factors))

    def task_correlation_interval(
        self, order: float = 1, level: float = 0.9, *, deviations: bool = False
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The ends of central intervals for `task_correlation`. A GP needs NUTS for them."""
        check_is_fitted(self)
        relations.require_matrices(6, len(self.tasks_), "task_correlation_interval")
        factors = self._correlation_factors(settings.positive("order", order), deviations, True)
        lower, upper = relations.correlation_quantiles(factors, settings.tails(level))
        return self._by_task(lower), self._by_task(upper)

    def to_arviz(self, *, pointwise: bool = True) -> Any:
        """Export to ArviZ: an ``InferenceData`` under 0.23, and a ``DataTree`` under 1.x.

        The posterior and the prior hold ``W``, the model's other parameters, and the degree if it
        was inferred. A MAP fit has one draw, and its attribute ``point_estimate`` is 1.

        Parameters
        ----------
        pointwise : bool, default True
            Include the log likelihood and the predictive draws, which grow with the rows.
        """
        check_is_fitted(self)
        groups, dims, attrs = self._export(pointwise)
        point = self._run.chains is None
        attrs |= {
            "inference": "map" if point else "nuts",
            "point_estimate": int(point),
            "converged": int(self.converged_),
        }
        coords = {"task": self.tasks_, "other_task": self.tasks_, "input": self.input_names_}
        return arviz.from_groups(groups, coords, dims, attrs)

    def summary(self, max_rows: int = 30) -> str:
        """Describe the fit in the user's units, with at most ``max_rows`` rows in each table.

        Of more than 1,000 tasks it shows the most telling, and says so.
        """
        check_is_fitted(self)
        run, (num_rows, tables) = self._run, self._tables(max_rows)
        learned = run.chains is not None and "degree" in run.chains.draws
        method = "MAP" if run.chains is None else "NUTS"
        method += " with a learned degree" if learned else f" at degree {self.degree_:g}"
        parts = [
            f"{type(self).__name__}: {len(self.tasks_):,} tasks, {num_rows:,} rows, "
            f"{len(self.input_names_):,} inputs\n{method}: "
            + ("converged" if self.converged_ else "DID NOT CONVERGE")
            + (f"\n{run.diagnostics}" if run.diagnostics else "")
        ]
        if learned:
            parts.append(summary.degree_report(run.degree, run.chains.draws["degree"]))
        if hasattr(self, "degree_scores_"):
            scores = self.degree_scores_.to_frame("log density a row, less the best")
            parts.append(summary.table("Degrees, by cross-validation", scores, max_rows))
        factors = self._correlation_factors(1.0, False, False)
        parts += [*tables, summary.extreme_pairs(factors, self.tasks_)]
        return summary.Summary("\n\n".join(filter(None, parts)))
