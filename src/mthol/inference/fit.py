"""A fitted model: one frozen result that predicts and draws, in the user's units."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import ClassVar, NamedTuple, Self, cast

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Integers, Mask
from mthol.inference.ceiling import ceilings, known_units
from mthol.inference.degree import Degree
from mthol.inference.diagnostics import Diagnostics
from mthol.inference.doubt import Widening
from mthol.inference.numerics import numerics
from mthol.inference.nuts import Chains
from mthol.likelihoods import Classes, Likelihood, predictive
from mthol.likelihoods.mixtures import Latent
from mthol.programs import compiling
from mthol.state import State, from_state, to_state
from mthol.tables.schema import New, Schema
from mthol.tables.targets import sorted_positions

#: The most draws that a mixture has, unless it is only summed.
MIXTURE_DRAWS = 1000
_FEW_VALUES, _DOUBT_DRAWS = 2000, 100
#: Some rows' positions, the draws that were used, and the rows' latent values and noise under them.
Block = tuple[Integers, Integers, Latent]
#: How the error for a prediction that is no finite number starts.
OVERFLOWS = "The prediction overflows"


def _refuse_overflow(overflowed: Mask) -> None:
    """The mask's second axis is that of the table's rows."""
    rows = np.unique(np.nonzero(overflowed)[1])
    if len(rows):
        raise ValueError(
            f"{OVERFLOWS} for {len(rows):,} of {overflowed.shape[1]:,} rows; the first is number "
            f"{rows[0] + 1:,}. An input or a time is too far from those that were fitted. Check "
            "its value and its units, or forecast less far ahead."
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit(ABC):
    """``parameters`` holds draws of what the likelihood leaves open; after MAP, one.

    ``trouble`` says why the fit did not converge, and ``misfit`` why the likelihood seems wrong.
    """

    #: Its name in a saved model.
    kind: ClassVar[str]
    schema: Schema
    likelihood: Likelihood
    parameters: dict[str, Floats] = field(default_factory=dict)
    trouble: str | None = None
    misfit: str | None = None

    @abstractmethod
    def blocks(self, new: New, most: int | None, spread: bool) -> Iterator[Block]:
        """The rows' latent values under at most ``most`` draws. A negative task is a new one.

        Without ``spread``, only the means are wanted.
        """

    @property
    def num_draws(self) -> int:
        return 1

    @property
    def input_names(self) -> list[str]:
        return self.schema.input_names

    def attributes(self) -> dict[str, object]:
        """What an estimator shows of the fit."""
        schema, names = self.schema, self.schema.columns
        found: dict[str, object] = {
            "tasks_": schema.tasks,
            "input_names_": np.array(self.input_names, object),
            "n_features_in_": len(names),
            "converged_": self.trouble is None,
        }
        if schema.classes is not None:
            found["classes_"] = schema.classes[sorted_positions(schema.classes)]
        if all(isinstance(name, str) for name in names):
            found["feature_names_in_"] = np.array(names, object)
        return found

    def to_state(self) -> State:
        """The fields, as nested plain data. These are what a saved model holds."""
        return cast(State, to_state(self))

    @classmethod
    def from_state(cls, state: State) -> Self:
        return from_state(cls, state)

    def _bound(self, new: New, block: Block) -> tuple[Likelihood, Latent]:
        """The likelihood under the block's draws, and the latent values with the rows' sizes."""
        rows, chosen, latent = block
        size = latent.size if self.likelihood.has_noise else new.size[rows]
        size = size if new.row_noise is None else np.sqrt(size**2 + new.row_noise[rows])
        latent = latent._replace(size=np.broadcast_to(size, latent.mean.shape[:2]))
        return self.likelihood.over(self.parameters, chosen), latent

    def widening(self, new: New, spread: bool = True) -> Widening:
        """Of rows that have some `New.doubt`."""
        with numerics():
            return Widening.of(lambda moved: self.blocks(moved, _DOUBT_DRAWS, spread), new)

    def _each(
        self,
        new: New,
        rule: Callable[[Likelihood, Latent, Integers], Floats],
        most: int | None = MIXTURE_DRAWS,
        spread: bool = True,
    ) -> Floats:
        """Apply a rule that gives ``(k, rows, ...)`` to each block, and shape it as the table."""
        few = len(new.task) * self.num_draws <= _FEW_VALUES
        # The callers refuse a result that overflows, and name its row.
        with numerics(), compiling(few), np.errstate(over="ignore", invalid="ignore"):
            blocks = self.blocks(new, most, spread)
            if new.doubt is not None:
                wider = self.widening(new, spread=spread)
                blocks = ((rows, own, wider.applied(at, rows)) for rows, own, at in blocks)
            found = [(block[0], rule(*self._bound(new, block), block[0])) for block in blocks]
        rows, parts = zip(*found, strict=True)
        out = np.concatenate(parts, axis=1)[:, np.concatenate(rows).argsort()]
        return out.reshape(len(out), *new.shape, *out.shape[2:])

    def moments(self, new: New, spread: bool = True) -> Floats:
        """Each row's mean; and with ``spread``, its variance and the mean variance about it."""
        most = None if self.likelihood.is_conjugate else MIXTURE_DRAWS
        integrated = spread or not self.likelihood.has_noise

        def rule(family: Likelihood, latent: Latent, rows: Integers) -> Floats:
            if family.size_is != "exposure":
                return family.moments(latent)
            units = known_units(self.schema, new.take(rows))
            return predictive.moments(family, latent, ceilings(latent, units))

        moments = self._each(new, rule, most, integrated)
        _refuse_overflow(~np.isfinite(moments if spread else moments[:1]))
        return moments

    def quantiles(self, new: New, tails: Floats, of_targets: bool) -> Floats:
        """Of new targets, or else of their means or the classes' probabilities."""

        def rule(family: Likelihood, latent: Latent, _: Integers) -> Floats:
            return (family.quantiles if of_targets else family.mean_quantiles)(latent, tails)

        quantiles = self._each(new, rule)
        _refuse_overflow(~np.isfinite(quantiles))
        return quantiles

    def log_density(self, new: New, y: Floats) -> Floats:
        """NaN where ``y`` is."""
        gaps = np.isnan(y)
        y = np.where(gaps, 0.0, y)
        found = self._each(new, lambda family, at, rows: family.log_density(y[rows], at)[None])
        _refuse_overflow(np.isnan(found) & ~gaps.reshape(new.shape))
        return np.where(gaps.reshape(new.shape), np.nan, found[0])

    def scores(self, new: New, rough: bool = False) -> Floats:
        """The classes' scores. ``rough`` ones need only single out the likeliest class."""
        rough &= cast(Classes, self.likelihood).mean_decides and self.num_draws == 1

        def rule(family: Likelihood, latent: Latent, _: Integers) -> Floats:
            return cast(Classes, family).scores(latent)[None]

        scores = self._each(new, rule, spread=not rough)
        _refuse_overflow(np.isnan(scores))
        return scores[0]


class Run(NamedTuple):
    """How a fit was made. MAP has no chains or diagnostics, but each step's largest gradient.

    ``degree`` is the one that was fixed or chosen, or else what NUTS was asked to learn. ``scores``
    has each degree's held-out log density a row, less the best, if cross-validation chose it.
    """

    degree: Degree
    chains: Chains | None = None
    diagnostics: Diagnostics | None = None
    gradients: Floats | None = None
    scores: dict[float, float] | None = None

    @property
    def degree_draws(self) -> Floats | None:
        return None if self.chains is None else self.chains.draws.get("degree")

    @property
    def mean_degree(self) -> float:
        if self.degree_draws is not None:
            return float(self.degree_draws.mean())
        return 2.0 if self.degree == "auto" else float(np.mean(self.degree))


class Export(NamedTuple):
    """ArviZ's groups, their variables' dimensions, and further attributes."""

    groups: dict[str, dict[str, Floats]]
    dims: dict[str, list[str]]
    attrs: Mapping[str, str | int]


class Description(NamedTuple):
    """A model's own part of a summary: lines of text, a titled table of inputs, one of tasks."""

    note: str
    title: str
    inputs: pd.DataFrame
    tasks: pd.DataFrame
    #: Titled tables that come before those.
    leading: Mapping[str, pd.DataFrame] = MappingProxyType({})


@dataclass(frozen=True, kw_only=True, eq=False)
class BayesianFit(Fit):
    """A fit under the high-order prior."""

    run: Run

    @abstractmethod
    def draw_latent(self, new: New, count: int, rng: np.random.Generator) -> Block:
        """Joint draws of the latent values, as the ``mean`` of a `Latent` for all the rows."""

    @property
    @abstractmethod
    def unrelatable(self) -> str | None:
        """Why the correlations say nothing of which tasks are alike, if they do not."""

    @abstractmethod
    def correlation_factors(self, order: float, deviations: bool, spread: bool) -> Floats:
        """``(draws, tasks, k)`` factors; after MAP the mode's alone, unless ``spread`` is asked."""

    @abstractmethod
    def log_likelihood(self) -> tuple[Floats, Floats]:
        """The training targets, and their ``(chains, draws, rows)`` log likelihood."""

    @abstractmethod
    def export(self, pointwise: bool) -> Export: ...

    @abstractmethod
    def describe(self) -> Description: ...

    def attributes(self) -> dict[str, object]:
        medians = {name: np.median(x, axis=0) for name, x in self.parameters.items()}
        typical = {name: x if x.ndim else float(x) for name, x in medians.items()}
        found = {"degree_": self.run.mean_degree, "likelihood_": self.likelihood.at(typical)}
        if self.run.scores is not None:
            found["degree_scores_"] = pd.Series(self.run.scores)
        return super().attributes() | found

    def sample(self, new: New, count: int, rng: np.random.Generator, of_targets: bool) -> Floats:
        """Joint draws of new targets, or else of their means, along a new first axis."""
        with numerics(), np.errstate(over="ignore", invalid="ignore"):
            block = self.draw_latent(new, count, rng)
            family, (f, _, size, _) = self._bound(new, block)
            if new.doubt is not None:
                shift, variance = self.widening(new)
                f = f + shift + np.sqrt(variance) * rng.normal(size=f.shape)
            means = f if family.has_noise else predictive.means(family, f, size)
            _refuse_overflow(~np.isfinite(means).reshape(count, *new.shape, -1))
            draws = family.draw(f, size, rng) if of_targets else means
        return draws.reshape(count, *new.shape)
