"""A fitted model: one frozen result, which turns latent values into predictions of the targets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np

from mthol.arrays import Floats, Integers, Mask, SiteValues
from mthol.fitted.ceiling import ceilings, known_units
from mthol.fitted.imputation import Widening
from mthol.inference.numerics import numerics
from mthol.likelihoods import Classes, Likelihood, predictive
from mthol.likelihoods.mixtures import Latent
from mthol.programs import compiling
from mthol.tables.schema import NewRows, Schema
from mthol.tables.targets import sorted_positions

#: The most draws that a mixture has, unless it is only summed.
MIXTURE_DRAWS = 1000
# Up to this many values, compiling takes longer than computing.
_FEW_VALUES = 2000
_IMPUTATION_DRAWS = 100


class LatentBlock(NamedTuple):
    """The latent values of some of the new rows, in the user's units."""

    #: Which rows.
    positions: Integers
    #: The draw of the likelihood's parameters that goes with each normal of the mixture.
    draws: Integers
    latent: Latent


#: From the likelihood, some rows' latent values and their positions, to ``(k, rows, ...)`` results.
Prediction = Callable[[Likelihood, Latent, Integers], Floats]


def refuse_overflow(overflowed: Mask) -> None:
    """The mask's second axis is that of the table's rows."""
    rows = np.unique(np.nonzero(overflowed)[1])
    if len(rows):
        raise ValueError(
            f"The prediction overflows for {len(rows):,} of {overflowed.shape[1]:,} rows; the "
            f"first is number {rows[0] + 1:,}. An input or a time is too far from those that were "
            "fitted. Check its value and its units, or forecast less far ahead."
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit(ABC):
    """A subclass gives the rows' latent values in `blocks`, and the likelihood does the rest."""

    schema: Schema
    likelihood: Likelihood
    #: Draws of what the likelihood leaves open; after MAP, one.
    parameters: SiteValues = field(default_factory=dict)
    #: Why the fit did not converge, if it did not.
    trouble: str | None = None
    #: Why the model seems wrong for the data, if it does.
    misfit: str | None = None

    @abstractmethod
    def blocks(self, new: NewRows, most: int | None, spread: bool) -> Iterator[LatentBlock]:
        """The rows' latent values, as mixtures of at most ``most`` normals.

        Without ``spread``, only the means are wanted.
        """

    @property
    def num_draws(self) -> int:
        return 1

    @property
    def input_names(self) -> list[str]:
        return self.schema.column_names

    def attributes(self) -> dict[str, object]:
        """What an estimator shows of the fit."""
        schema = self.schema
        attributes: dict[str, object] = {
            "tasks_": schema.tasks,
            "input_names_": np.array(self.input_names, object),
            "n_features_in_": len(schema.columns),
            "converged_": self.trouble is None,
        }
        if schema.classes is not None:
            attributes["classes_"] = schema.classes[sorted_positions(schema.classes)]
        if all(isinstance(name, str) for name in schema.columns):
            attributes["feature_names_in_"] = np.array(schema.columns, object)
        return attributes

    def _for_likelihood(self, new: NewRows, block: LatentBlock) -> tuple[Likelihood, Latent]:
        """The likelihood at the block's draws, and the latent values with the rows' sizes."""
        rows = new.rows.without_inputs().take(block.positions)
        latent = self.likelihood.sized(block.latent, rows)
        return self.likelihood.over(self.parameters, block.draws), latent

    def widening(self, new: NewRows, spread: bool = True) -> Widening:
        """What the uncertainty in the rows' imputed inputs does to their latent values."""

        def blocks(moved: NewRows) -> Iterator[tuple[Integers, Latent]]:
            for block in self.blocks(moved, _IMPUTATION_DRAWS, spread):
                yield block.positions, block.latent

        with numerics():
            return Widening.of(blocks, new)

    def _predict(
        self,
        new: NewRows,
        prediction: Prediction,
        most: int | None = MIXTURE_DRAWS,
        spread: bool = True,
    ) -> Floats:
        """Make the prediction for each block, and shape the results as the table."""
        is_small = new.rows.num_rows * self.num_draws <= _FEW_VALUES
        positions, results = [], []
        # The callers refuse a result that overflows, and name its row.
        with numerics(), compiling(is_small), np.errstate(over="ignore", invalid="ignore"):
            widening = None if new.imputed is None else self.widening(new, spread)
            for block in self.blocks(new, most, spread):
                if widening is not None:
                    block = block._replace(latent=widening.applied(block.latent, block.positions))
                positions.append(block.positions)
                results.append(prediction(*self._for_likelihood(new, block), block.positions))
        in_order = np.concatenate(results, axis=1)[:, np.concatenate(positions).argsort()]
        return in_order.reshape(len(in_order), *new.shape, *in_order.shape[2:])

    def known_units(self, new: NewRows) -> Floats:
        """How many instances the fit has seen of what is new in each row, for its `ceilings`."""
        return known_units(self.schema, new)

    def moments(self, new: NewRows, spread: bool = True) -> Floats:
        """Each row's mean; and with ``spread``, its variance and the mean variance about it."""
        most = None if self.likelihood.is_conjugate else MIXTURE_DRAWS
        # Under a link, even the mean depends on the latent values' variance.
        needs_variance = spread or not self.likelihood.is_additive

        def prediction(family: Likelihood, latent: Latent, positions: Integers) -> Floats:
            if not family.has_log_link:
                return family.moments(latent)
            units = self.known_units(new.take(positions))
            return predictive.moments(family, latent, ceilings(latent, units))

        moments = self._predict(new, prediction, most, needs_variance)
        refuse_overflow(~np.isfinite(moments if spread else moments[:1]))
        return moments

    def quantiles(self, new: NewRows, tails: Floats, of_targets: bool) -> Floats:
        """Of new targets, or else of their means or the classes' probabilities."""

        def prediction(family: Likelihood, latent: Latent, _: Integers) -> Floats:
            if of_targets:
                return family.quantiles(latent, tails)
            return family.mean_quantiles(latent, tails)

        quantiles = self._predict(new, prediction)
        refuse_overflow(~np.isfinite(quantiles))
        return quantiles

    def log_density(self, new: NewRows, y: Floats) -> Floats:
        """Each target's log predictive density; NaN where ``y`` is."""
        is_missing = np.isnan(y).reshape(new.shape)
        y = np.where(np.isnan(y), 0.0, y)

        def prediction(family: Likelihood, latent: Latent, positions: Integers) -> Floats:
            return family.log_density(y[positions], latent)[None]

        densities = self._predict(new, prediction)
        refuse_overflow(np.isnan(densities) & ~is_missing)
        return np.where(is_missing, np.nan, densities[0])

    def scores(self, new: NewRows, rough: bool = False) -> Floats:
        """The classes' scores. ``rough`` ones need only single out the likeliest class."""
        mean_decides = cast(Classes, self.likelihood).mean_decides and self.num_draws == 1

        def prediction(family: Likelihood, latent: Latent, _: Integers) -> Floats:
            return cast(Classes, family).scores(latent)[None]

        scores = self._predict(new, prediction, spread=not (rough and mean_decides))
        refuse_overflow(np.isnan(scores))
        return scores[0]
