"""A fit under the high-order prior, by either engine."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from mthol.arrays import Floats, Integers, chunks
from mthol.fitted.export import Export
from mthol.fitted.fit import Fit, LatentBlock, refuse_overflow
from mthol.fitted.posterior import Posterior
from mthol.fitted.unseen import UnseenEffects
from mthol.inference import progress
from mthol.inference.numerics import numerics
from mthol.inference.run import Run
from mthol.likelihoods import Likelihood, predictive
from mthol.likelihoods.mixtures import Latent
from mthol.rows import Rows
from mthol.tables.schema import NewRows
from mthol.terms import Term

# The rows that the likelihood integrates over at once.
_BLOCK_ROWS = 4096
_PROGRESS = "Predicting [{elapsed}{postfix}]"
#: The most draws behind the intervals of means and contrasts.
AVERAGE_DRAWS = 4000
# Draws take at most the first number of cells, if that leaves the second.
_MOST_DRAWN_CELLS, _LEAST_DRAWS = 20_000_000, 200


def affordable_draws(cells_each: int, most: int = AVERAGE_DRAWS) -> int:
    return min(most, max(_LEAST_DRAWS, _MOST_DRAWN_CELLS // cells_each))


class Description(NamedTuple):
    """An engine's own part of a summary."""

    #: Titled tables, which come first.
    tables: Mapping[str, pd.DataFrame]
    #: What a reader must know of the model, in lines of text.
    note: str
    inputs_title: str
    #: A row for each input.
    inputs: pd.DataFrame
    #: Columns of one value a task.
    tasks: Mapping[str, Floats]


@dataclass(frozen=True, kw_only=True, eq=False)
class BayesianFit(Fit):
    """An engine gives its terms, its `Posterior` and its units. Predictions and draws follow."""

    run: Run
    #: The step of a slope's difference, in standard deviations of its input.
    slope_step: ClassVar[float] = 1e-5
    #: About how many rows are best drawn together, where there is a choice.
    joint_rows: ClassVar[int]

    # What an engine provides.

    @abstractmethod
    def listed_terms(self) -> list[Term]: ...

    @property
    def term_input_names(self) -> list[str]:
        """The names of the inputs that the terms count through."""
        return self.input_names

    @property
    @abstractmethod
    def posterior(self) -> Posterior:
        """The one that predictions average over."""

    @abstractmethod
    def standardized(self, rows: Rows) -> Rows:
        """New rows as the `posterior` takes them."""

    @abstractmethod
    def in_units(self, latent: Latent, task: Integers) -> Latent:
        """The posterior's latent values as the likelihood sees them."""

    @abstractmethod
    def unseen_categories(self, new: NewRows) -> list[UnseenEffects]:
        """What the inputs' new categories add."""

    @property
    @abstractmethod
    def uses_prior(self) -> bool:
        """Whether any term is under the high-order prior, so that the degree matters."""

    @property
    @abstractmethod
    def degree_prior(self) -> dist.Distribution:
        """That of a continuous degree, if one was learned."""

    def numerics_size(self) -> float:
        """The side of the matrices that a prediction works on, for `numerics`."""
        return np.inf

    @property
    @abstractmethod
    def task_rows(self) -> Integers:
        """How many training rows each task has."""

    @abstractmethod
    def task_noise(self) -> Floats:
        """``σ_i`` in the user's units, if the likelihood has noise."""

    @property
    @abstractmethod
    def unrelatable(self) -> str | None:
        """Why the correlations say nothing of which tasks are alike, if they do not."""

    @abstractmethod
    def correlation_factors(self, order: float, deviations: bool, spread: bool) -> Floats:
        """``(draws, tasks, k)`` factors; after MAP the mode's alone, unless ``spread`` is asked."""

    @abstractmethod
    def training_inputs(self) -> tuple[Floats, Floats] | None:
        """The training rows' encoded inputs and their weights, if the fit holds them."""

    def mean_inputs(self, unset: list[Hashable]) -> Floats | None:
        """One row that stands for them exactly, as far as the ``unset`` inputs go, if any does."""
        return None

    @abstractmethod
    def num_stand_ins(self, on_link: bool) -> float:
        """How many rows, in all the cells of a table of means, can be drawn together."""

    def stand_ins(self, rows: Rows, on_link: bool) -> Rows:
        """Standardised rows, with weights, whose mean is that of these encoded ones."""
        return self.standardized(rows)

    @abstractmethod
    def with_labels(self, rows: Rows, task: Integers, levels: Integers) -> Rows:
        """Standardised rows, in other tasks and levels. Those are numbered as in `Rows`."""

    @abstractmethod
    def population_latent(self, rows: Rows, rng: np.random.Generator) -> tuple[Integers, Latent]:
        """Each joint draw's point, and its standardised latent values.

        Where a row's task or level is new, a draw is of the mean over all such, and the variance is
        between them. Under an additive likelihood, the variance may be left at 0.
        """

    @abstractmethod
    def export(self) -> Export: ...

    @abstractmethod
    def describe(self) -> Description: ...

    # What follows from those.

    @property
    def num_draws(self) -> int:
        return 1 if self.run.chains is None else self.posterior.num_points

    def attributes(self) -> dict[str, object]:
        medians = {name: np.median(draws, axis=0) for name, draws in self.parameters.items()}
        typical = {name: x if x.ndim else float(x) for name, x in medians.items()}
        attributes = super().attributes()
        attributes["degree_"] = self.run.mean_degree
        attributes["likelihood_"] = self.likelihood.at(typical)
        if self.likelihood.has_noise:
            attributes["noise_"] = self.task_noise()
        if self.run.scores is not None:
            attributes["degree_scores_"] = pd.Series(self.run.scores)
        return attributes

    def _parameter_draws(self, points: Integers) -> Integers:
        """After MAP, the likelihood's parameters stay at their mode at every point."""
        return np.zeros_like(points) if self.run.chains is None else points

    def _at_rows(self, latent: Latent, rows: Rows) -> Latent:
        """`in_units`, with any offset of these standardised rows."""
        latent = self.in_units(latent, rows.task)
        return latent if rows.offset is None else latent._replace(mean=latent.mean + rows.offset)

    def blocks(self, new: NewRows, most: int | None, spread: bool) -> Iterator[LatentBlock]:
        rows = self.standardized(new.rows)
        categories = self.unseen_categories(new)
        for positions in self.posterior.row_blocks(rows.task):
            block = rows.take(positions)
            more_unseen = [unseen.take(positions) for unseen in categories]
            with numerics(self.numerics_size()), progress.shown(new.shows_progress, _PROGRESS):
                points, latent = self.posterior.latent(block, most, spread, more_unseen)
            latent = self._at_rows(latent, block)
            draws = self._parameter_draws(points)
            for some in chunks(np.arange(len(positions)), _BLOCK_ROWS):
                yield LatentBlock(positions[some], draws, latent.take(some))

    def _likelihood_at(self, rows: Rows, points: Integers) -> Likelihood:
        """With the parameters that go with the draws of `population_latent`."""
        return self.likelihood.over(self.parameters, self._parameter_draws(points))

    def population_draws_at(
        self, rows: Rows, rng: np.random.Generator
    ) -> tuple[Likelihood, Latent]:
        """`population_latent` in the user's units, and the likelihood at each draw."""
        with numerics(self.numerics_size()):
            points, latent = self.population_latent(rows, rng)
            return self._likelihood_at(rows, points), self._at_rows(latent, rows)

    def _draw_latent(self, new: NewRows, count: int, rng: np.random.Generator) -> LatentBlock:
        rows = self.standardized(new.rows)
        with numerics(self.numerics_size()):
            points, latent = self.posterior.sample(rows, count, rng, self.unseen_categories(new))
        latent = self._at_rows(latent, rows)
        return LatentBlock(np.arange(rows.num_rows), self._parameter_draws(points), latent)

    def sample(
        self, new: NewRows, count: int, rng: np.random.Generator, of_targets: bool
    ) -> Floats:
        """Joint draws of new targets, or else of their means, along a new first axis."""
        with numerics(), np.errstate(over="ignore", invalid="ignore"):
            family, latent = self._for_likelihood(new, self._draw_latent(new, count, rng))
            f = latent.mean
            if new.imputed is not None:
                shift, variance = self.widening(new)
                f = f + shift + np.sqrt(variance) * rng.normal(size=f.shape)
            means = f if family.is_additive else predictive.means(family, f, latent.size)
            refuse_overflow(~np.isfinite(means).reshape(count, *new.shape, -1))
            draws = family.draw(f, latent.size, rng) if of_targets else means
        return draws.reshape(count, *new.shape)
