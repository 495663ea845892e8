"""What each kind of model says of its inputs and its tasks."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple, cast

import numpy as np

from mthol.arrays import Floats, Integers
from mthol.fitted.bayesian import BayesianFit
from mthol.fitted.questions import Question
from mthol.formulas.schema import FormulaSchema
from mthol.gp.model.fitted.fit import GPFit
from mthol.linear.fit import LinearFit
from mthol.rows import Rows
from mthol.tables.columns import listing
from mthol.tables.inputs import Input
from mthol.tables.schema import NewRows

MOST_SENTENCES = 6
# A GP's effects are read from about this many predictions in all.
_ROWS = 2000
# Each effect is averaged over at least this many rows.
_LEAST_ROWS = 10
# Of a category, only this many of the commonest levels are compared.
_MOST_LEVELS = 8
# An input of a GP goes unnamed if it moves the prediction by less than this share of the most.
_SLIGHT = 0.1
_YEAR = 365.25


class LinearReading(NamedTuple):
    fit: LinearFit

    @property
    def num_rows(self) -> int:
        return int(self.fit.task_rows.sum())

    @property
    def shape(self) -> str:
        return "a curve" if self.mixes_inputs else "a straight line"

    @property
    def mixes_inputs(self) -> bool:
        return self.fit.kernel_map is not None

    def levels(self) -> Floats:
        """``(tasks, functions)`` latent values at average inputs."""
        levels = self.fit.units.latent(self.fit.effects[:-1, ..., -1])
        return levels.reshape(len(levels), -1)

    def most_varied(self) -> tuple[str, Floats] | None:
        """The name of the coefficient in which the tasks differ most, and each task's."""
        fit = self.fit
        if self.mixes_inputs or not len(fit.terms.tasks.inputs):
            return None
        j = fit.most_varied
        return fit.coefficient_names[j], fit.coefficients(fit.effects[:-1])[:, j]

    def effects(self, scale: str) -> list[str]:
        """The population's, of those whose interval leaves out 0, by their size over the data."""
        fit = self.fit
        table = fit.population_effects(np.array([0.05, 0.95]))
        spreads = dict(zip(fit.input_names, fit.units.inputs.std, strict=True))
        ends = [f" ({k})" for k in fit.schema.class_names[1:]] if fit.likelihood.shape else [""]
        clear: list[tuple[float, str]] = []
        unclear = []
        for column in fit.schema.inputs:
            count = len(clear)
            for name, end in ((name, end) for name in column.names for end in ends):
                if name + end not in table.index:
                    continue
                unit, step = 1.0, f"Each further unit of {name}"
                if column.levels is not None:
                    step = f"{name}, in place of {column.names[0]},"
                elif column.clock is not None:
                    unit = _YEAR if spreads[name] > _YEAR / 2 else 1.0
                    step = f"Each further {'day' if unit == 1 else 'year'} of {name}"
                mean, lower, upper = unit * table.loc[[name + end]].to_numpy()[0]
                if lower * upper > 0:
                    change = (
                        f"{mean:+.3g} in {scale}{end} (90% interval {lower:+.3g} to {upper:+.3g})"
                    )
                    clear.append((abs(mean) * spreads[name] / unit, f"{step} goes with {change}."))
            if len(clear) == count:
                unclear.append(column.name)
        lines = [line for _, line in sorted(clear, reverse=True)]
        if more := len(lines[MOST_SENTENCES:]):
            lines[MOST_SENTENCES:] = [f"The summary below has {more} smaller effects."]
        if unclear:
            lines.append(f"No clear effect in an average task: {listing(unclear)}.")
        return lines


class FormulaReading(LinearReading):
    """An input may be in several terms, so its effect is its contrast over all the rows."""

    __slots__ = ()

    @property
    def shape(self) -> str:
        return "effects" if len(self.fit.terms.tasks.inputs) else "a level"

    def _contrasts(self, name: Hashable) -> Iterator[tuple[str, str]]:
        """What changes, and by how much the mean target does."""
        question = Question(self.fit, None, None, np.array([0.05, 0.95]))
        levels = self.fit.schema.levels_of(name)
        for label, row in question.contrasts(name, None, "difference", False).iterrows():
            level, *of_class = label if isinstance(label, tuple) else (label,)
            unit = "day" if question.columns.input(name).clock else "unit"  # type: ignore[union-attr]
            step = f"Each further {unit} of {name}"
            if levels is not None:
                step = f"{name}={level}, in place of {levels[0]},"
            if row["lower"] * row["upper"] > 0:
                interval = f"90% interval {row['lower']:+.3g} to {row['upper']:+.3g}"
                yield step, f"{row['mean']:+.3g} in {self._mean(of_class)} ({interval})"

    def _mean(self, of_class: list[object]) -> str:
        schema = self.fit.schema
        if schema.classes is not None:
            return f"the probability of {(of_class or schema.class_names)[-1]}"
        return "the chance of a success" if self.fit.likelihood.size_is == "trials" else "the mean"

    def effects(self, scale: str) -> list[str]:
        lines, unclear, unknown = [], [], []
        for column in self.fit.schema.inputs:
            try:
                clear = list(self._contrasts(column.name))
            except ValueError:
                # The model jumps with it, or was saved without the rows to average over.
                unknown.append(column.name)
                continue
            lines += [f"{step} goes with {change}." for step, change in clear[:MOST_SENTENCES]]
            unclear += [] if clear else [column.name]
        if unclear:
            lines.append(f"No clear effect, on average over the rows: {listing(unclear)}.")
        if unknown:
            lines.append(f"The summary below has the effects of {listing(unknown)}.")
        return lines


def _latent(fit: GPFit, X: Floats, task: Integers) -> Floats:
    """``(rows, functions)`` means, at a new level of any further grouping."""
    levels = np.full((len(task), len(fit.schema.groups)), -1)
    new = NewRows(Rows.of(X, task, levels=levels), (len(task),))
    means = [latent.mean.mean(0) for *_, latent in fit.blocks(new, None, False)]
    return np.concatenate(means).reshape(len(task), -1)


class _Move(NamedTuple):
    """A change in one input."""

    name: Hashable
    #: The input's place among the encoded ones.
    cells: slice
    description: str
    #: The values of those cells before, and after.
    ends: Floats


def _moves(column: Input, values: Floats) -> Iterator[tuple[str, Floats]]:
    """A low and a high value of an input; or its commonest category and each of the next."""
    if column.shares is None:
        ends = np.quantile(values, [0.1, 0.9], axis=0, method="nearest")
        ends = ends if np.ptp(ends) else np.array([values.min(0), values.max(0)])
        low, high = (f"{x:.4g}" for x in ends[:, 0])
        if column.clock is not None:
            whole = np.ptp(ends) > 20
            low, high = column.clock.times(ends[:, 0].round(0 if whole else 3)).astype(str)
        yield f"Moving {column.name} from {low} to {high}", ends
        return
    first, *others = np.argsort(-column.shares, kind="stable")[:_MOST_LEVELS]
    for k in others:
        yield (
            f"{column.names[k]}, in place of {column.names[first]},",
            np.eye(values.shape[1])[[first, k]],
        )


class GPReading(NamedTuple):
    """It answers the same questions as `LinearReading`."""

    fit: GPFit

    @property
    def num_rows(self) -> int:
        return len(self.fit.problem.rows.y)

    @property
    def shape(self) -> str:
        return "a curve"

    @property
    def mixes_inputs(self) -> bool:
        return self.fit.schema.sparse

    def levels(self) -> Floats:
        m = len(self.fit.schema.tasks)
        if self.mixes_inputs:
            return np.zeros((m, 0))
        return _latent(self.fit, np.tile(self.fit.problem.rows.X.mean(0), (m, 1)), np.arange(m))

    def most_varied(self) -> None:
        return None

    def effects(self, scale: str) -> list[str]:
        """What moving one input does to the predictions of some training rows."""
        fit = self.fit
        rows = fit.problem.rows
        moves = []
        end = 0
        for column in fit.schema.inputs:
            cells = slice(end, end + len(column.names))
            end = cells.stop
            for description, ends in _moves(column, rows.X[:, cells]):
                moves.append(_Move(column.name, cells, description, ends))
        if not moves:
            return []
        num_sampled = max(_LEAST_ROWS, _ROWS // (2 * len(moves)))
        sample = np.random.default_rng(0).permutation(len(rows.y))[:num_sampled]
        X = np.tile(rows.X[sample], (len(moves), 2, 1, 1))
        for moved, move in zip(X, moves, strict=True):
            moved[..., move.cells] = move.ends[:, None]
        task = np.tile(rows.task[sample], 2 * len(moves))
        latent = _latent(fit, X.reshape(-1, X.shape[-1]), task)
        changes = np.diff(latent.reshape(*X.shape[:3], -1), axis=1)[:, 0]
        sizes = np.abs(changes).mean(1).max(1)
        lines = []
        named = set()
        for k in np.argsort(-sizes)[: min(MOST_SENTENCES, (sizes > _SLIGHT * sizes.max()).sum())]:
            j = np.abs(changes[k]).mean(0).argmax()
            which = f" ({fit.schema.class_names[j]})" if changes.shape[-1] > 1 else ""
            mean = changes[k, :, j].mean()
            low, high = np.quantile(changes[k, :, j], [0.1, 0.9])
            lines.append(
                f"{moves[k].description} goes with {mean:+.3g} in {scale}{which} on average, and "
                f"with {low:+.3g} to {high:+.3g} in most rows."
            )
            named.add(moves[k].name)
        if rest := [column.name for column in fit.schema.inputs if column.name not in named]:
            lines.append(f"These matter less: {listing(rest)}.")
        return lines


def reading(fit: BayesianFit) -> LinearReading | GPReading:
    if not isinstance(fit, LinearFit):
        return GPReading(cast(GPFit, fit))
    return FormulaReading(fit) if isinstance(fit.schema, FormulaSchema) else LinearReading(fit)
