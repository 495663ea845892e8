"""Which tasks, or levels of a further grouping, differ clearly from the middle one."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from markupsafe import Markup

from mthol.arrays import Floats, Integers
from mthol.estimators.scoring import LEVEL
from mthol.report.answers import Answers, Comparison
from mthol.report.charts import Axis, Bar, Forest
from mthol.report.effects import TaskStep, change_axis
from mthol.report.measure import Measure
from mthol.report.words import label, sentence, series

# Up to this many levels are all drawn.
_FEW_LEVELS = 15
_MOST_CLASSES = 6


class Standing(NamedTuple):
    """The levels' means; or with a ``phrase``, what that change goes with in each."""

    measure: Measure
    comparison: Comparison
    phrase: Markup | None = None

    @classmethod
    def in_effect(cls, answers: Answers, step: TaskStep) -> Self:
        comparison = answers.by_level(answers.columns.task, step.steps)
        quoted = step.quoted(answers.measure, comparison.estimates)
        return cls(answers.measure, comparison._replace(estimates=quoted), step.phrase)

    @property
    def parts(self) -> list[int]:
        """Of many classes, those in which the levels differ most."""
        spreads = self.comparison.estimates[0].std(0)
        count = _MOST_CLASSES if self.phrase is None else 1
        return sorted(np.argsort(-spreads, kind="stable")[:count].tolist())

    def ranking(self, part: int) -> Integers:
        """From the highest."""
        return np.argsort(-self.comparison.estimates[0, :, part], kind="stable")

    def _clear(self, part: int, side: int) -> Integers:
        """The furthest out come first."""
        ranking = self.ranking(part)[::side]
        return ranking[self.comparison.sides[ranking, part] == side]

    @property
    def _most_named(self) -> int:
        return 3 if self.measure.num_parts == 1 else 1

    def _named(self, part: int) -> list[int]:
        above, below = (self._clear(part, side)[: self._most_named] for side in (1, -1))
        return [*above.tolist(), *below[::-1].tolist()]

    @property
    def named(self) -> list[int]:
        """The levels that the sentences name."""
        return [level for part in self.parts for level in self._named(part)]

    def _texts(self, estimate: Floats) -> list[str]:
        return (self.measure.values if self.phrase is None else self.measure.changes)(estimate)

    def _value(self, level: int, part: int) -> str:
        """To three digits of the levels' range, so that those in one sentence look alike."""
        values = self.comparison.estimates[0, :, part]
        return self._texts(values[level] + np.ptp(values) * np.array([0, 0, 0.1]))[0]

    def _range(self, part: int) -> Markup:
        ranking, name = self.ranking(part), self.measure.name(part)
        ends = self._value(ranking[-1], part), self._value(ranking[0], part)
        grouping = label(self.comparison.grouping)
        if self.phrase is None:
            return sentence("By {}, {} runs from {} to {}.", grouping, name, *ends)
        unit = self.measure.unit_of_change
        relation = "" if self.measure.changes_in == "ratios" else " in"
        form = "By {}, {} goes with an estimated {} to {}{}{} {}."
        return sentence(form, grouping, self.phrase, *ends, unit, relation, name)

    def _side(self, part: int, side: int) -> Markup:
        clear = self._clear(part, side)
        if not len(clear):
            return Markup()
        items = [
            sentence("{} ({})", label(self.comparison.levels[level]), self._value(level, part))
            for level in clear[: self._most_named]
        ]
        others = [f"{len(clear) - len(items):,} more"] * (len(clear) > len(items))
        where = "above" if side > 0 else "below"
        return sentence(" Clearly {} the middle one: {}.", where, series([*items, *others]))

    def _sentence(self, part: int) -> Markup:
        sides = self._side(part, 1) + self._side(part, -1)
        return self._range(part) + (sides or " None stands out: each could be like the middle one.")

    def _axis(self, part: int, values: Floats) -> Axis:
        if self.phrase is not None:
            return change_axis(self.measure, self.measure.name(part), values)
        title = self.measure.name(part)
        return Axis.linear(title, values, "%" * (self.measure.changes_in == "points"))

    def _forest(self, part: int) -> Forest | None:
        measure, (_, levels, estimates, sides) = self.measure, self.comparison
        shown = self.ranking(part).tolist() if len(levels) <= _FEW_LEVELS else self._named(part)
        if not shown:
            return None
        values = estimates[..., part]
        drawn = measure.factor * values if self.phrase is None else measure.shown_changes(values)
        bars = [
            Bar(label(levels[k]), drawn[:, k], self._texts(values[:, k]), bool(sides[k, part]))
            for k in shown
        ]
        caption = sentence(
            "A bar is the {:.0%} interval, dark if it stands out. The line is the middle {}.",
            LEVEL,
            label(self.comparison.grouping),
        )
        return Forest.of(bars, float(np.median(drawn[0])), partial(self._axis, part), caption)

    def findings(self) -> Iterator[tuple[Markup, Forest | None]]:
        return ((self._sentence(part), self._forest(part)) for part in self.parts)

    def on_level(self, level: int) -> Iterator[Markup]:
        """For that level's own panel."""
        measure = self.measure
        for part in self.parts:
            estimate, name = self.comparison.estimates[:, level, part], measure.name(part)
            side = {1: "above", -1: "below"}.get(self.comparison.sides[level, part])
            verdict = "" if side is None else f" That is clearly {side} the middle one."
            if self.phrase is None:
                form = "With the same inputs as the others, {} is {}.{}"
                yield sentence(form, name, measure.value_phrase(estimate), verdict)
            else:
                change = measure.change_phrase(estimate, name)
                yield sentence("Here, {} goes with {}.{}", self.phrase, change, verdict)
