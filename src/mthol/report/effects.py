"""What each input goes with, in sentences and in one picture of the same numbers."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from markupsafe import Markup

from mthol.arrays import Floats, Mask
from mthol.estimators.scoring import LEVEL
from mthol.report.answers import Answers
from mthol.report.charts import Axis, Bar, Forest
from mthol.report.measure import Measure
from mthol.report.steps import MOST_LEVELS, Steps, steps_of
from mthol.report.words import label, prose, sentence, series
from mthol.tables.columns import counted

_MOST_INPUTS = 20
_MOST_BARS = 60
# An effect is a slope if no value leaves the line by more than this share of the whole change.
_BEND = 0.03
# The tasks are compared in the effect that varies most, and up to so many in the next one too.
_FEW_TASKS = 200
# It must vary by this share of the largest effect.
_LEAST_VARIATION = 0.02


def _scaled(measure: Measure, changes: Floats, share: float) -> Floats:
    return changes**share if measure.changes_in == "ratios" else changes * share


def _is_straight(distances: Floats, sizes: Floats) -> bool:
    """``sizes`` are ``(columns, steps, parts)``."""
    line = sizes[:, -1:] * (distances[1:] / distances[-1])[:, None]
    return bool((np.abs(sizes - line).max((1, 2)) <= _BEND * np.abs(sizes).max((1, 2))).all())


class Effect(NamedTuple):
    steps: Steps
    #: ``(3, columns, steps, parts)``, as in `Answers.contrasts`.
    contrasts: Floats
    #: The same, as they are quoted, and what each step is called.
    quoted: Floats
    phrases: list[Markup]
    #: For a slope, the share of the whole change that its unit is.
    unit_share: float | None = None

    @classmethod
    def of(cls, answers: Answers, steps: Steps) -> Self:
        contrasts = answers.contrasts(steps)
        sizes = answers.measure.change_sizes(contrasts[0])
        if steps.distances is None or not _is_straight(steps.distances, sizes):
            phrases = [steps.phrase(step) for step in range(len(steps.values) - 1)]
            return cls(steps, contrasts, contrasts, phrases)
        share = 1 / steps.distances[-1]
        slope = _scaled(answers.measure, contrasts[:, :, -1:], share)
        return cls(steps, contrasts, slope, [steps.slope_phrase], share)

    def size(self, measure: Measure, column: int) -> float:
        return float(np.abs(measure.change_sizes(self.contrasts[0, column])).max())

    def clear(self, measure: Measure, column: int) -> Mask:
        """``(steps, parts)``: whether the interval leaves out no change."""
        lower, upper = measure.change_sizes(self.quoted[1:, column])
        return (lower > 0) | (upper < 0)


class TaskStep(NamedTuple):
    """One step of an input, in whose effect the tasks are to be compared."""

    steps: Steps
    phrase: Markup
    share: float = 1.0

    def quoted(self, measure: Measure, changes: Floats) -> Floats:
        return _scaled(measure, changes, self.share)


class InputEffects(NamedTuple):
    measure: Measure
    effects: list[Effect]
    varying: list[TaskStep]
    #: On the inputs that have no effect here.
    notes: list[Markup]

    def _by_size(self, column: int) -> list[Effect]:
        return sorted(self.effects, key=lambda effect: -effect.size(self.measure, column))

    def sentences(self, column: int = 0, output: object = None) -> list[Markup]:
        """Each input's largest clear change. ``output`` is the name of a wide table's column."""
        measure, lines, unclear = self.measure, [], []
        for effect in self._by_size(column):
            clear, quoted = effect.clear(measure, column), effect.quoted[:, column]
            if not clear.any():
                unclear.append(label(effect.steps.name))
                continue
            sizes = np.abs(measure.change_sizes(quoted[0])) * clear
            step, part = map(int, np.unravel_index(sizes.argmax(), sizes.shape))
            change = measure.change_phrase(quoted[:, step, part], measure.name(part, output))
            lines.append(sentence("{} goes with {}.", effect.phrases[step], change))
        if unclear:
            form = "No clear effect: {}. The picture shows how large each could still be."
            lines.append(sentence(form, series(unclear, _MOST_INPUTS)))
        return lines

    def sentences_on_columns(self, outputs: Sequence[object]) -> list[Markup]:
        """For a wide table, whose columns have no unit in common."""
        lines = []
        for effect in self.effects:
            moved = [x for k, x in enumerate(outputs) if effect.clear(self.measure, k).any()]
            where = series(map(label, moved)) if moved else "none of the columns"
            lines.append(sentence("{} has a clear effect on {}.", label(effect.steps.name), where))
        return lines

    def forest(self, column: int = 0, output: object = None) -> Forest | None:
        measure, bars = self.measure, []
        for effect in self._by_size(column):
            for (step, part), is_clear in np.ndenumerate(effect.clear(measure, column)):
                name, estimate = effect.phrases[step], effect.quoted[:, column, step, part]
                if measure.num_parts > 1:
                    name = sentence("{}, for {}", name, label(measure.schema.class_names[part]))
                shown = measure.shown_changes(estimate)
                bars.append(Bar(name, shown, measure.changes(estimate), bool(is_clear)))
        if not bars:
            return None
        caption = sentence(
            "A bar is the {:.0%} interval. It is dark if it is clear of the line for no change.{}",
            LEVEL,
            f" These are the first {_MOST_BARS} of {len(bars):,}." * (len(bars) > _MOST_BARS),
        )
        axis = partial(change_axis, measure, measure.name_of_all_parts(output))
        return Forest.of(bars[:_MOST_BARS], measure.no_change, axis, caption)


def change_axis(measure: Measure, name: Markup, values: Floats) -> Axis:
    if measure.changes_in == "ratios":
        return Axis.of_ratios(sentence("What {} is multiplied by", name), values)
    unit = ", in percentage points" * (measure.changes_in == "points")
    return Axis.linear(sentence("Change in {}{}", name, unit), values)


def _task_step(effect: Effect, rough: Floats) -> TaskStep:
    """The one in which these ``(tasks, changes)`` differ most."""
    steps = effect.steps
    if effect.unit_share is not None:
        return TaskStep(steps.only(len(steps.values) - 2), steps.slope_phrase, effect.unit_share)
    step = int(rough.std(0).reshape(len(steps.values) - 1, -1).max(1).argmax())
    return TaskStep(steps.only(step), steps.phrase(step))


def _sizes(rough: dict[Hashable, Floats], is_wide: bool) -> dict[Hashable, float]:
    """How far each input moves the predictions. A wide table's columns count in their own units."""
    if not is_wide or not rough:
        return {name: np.sqrt((changes**2).mean(0)).max() for name, changes in rough.items()}
    by_column = {name: np.abs(changes).max(1) for name, changes in rough.items()}
    largest = np.max(list(by_column.values()), axis=0).clip(np.finfo(float).tiny)
    return {name: (sizes / largest).max() for name, sizes in by_column.items()}


def _notes_on_levels(answers: Answers, effects: list[Effect]) -> list[Markup]:
    form = "Only {} of the {:,} categories of {} are compared."
    counts = {x.steps.name: len(answers.columns.levels(x.steps.name) or ()) for x in effects}
    return [sentence(form, MOST_LEVELS, n, label(x)) for x, n in counts.items() if n > MOST_LEVELS]


def find_effects(
    answers: Answers, tasks: Sequence[object], skipped: Sequence[Hashable]
) -> InputEffects:
    """Of the inputs that move the predictions most. ``tasks`` are those that have effects."""
    schema, X = answers.fit.schema, answers.X
    columns = [x for x in schema.inputs if x.name not in (*skipped, answers.measure.exposure)]
    candidates = [steps for x in columns if (steps := steps_of(schema, x, X)) is not None]
    notes: list[Markup] = []
    rough: dict[Hashable, Floats] = {}
    for steps in candidates:
        try:
            rough[steps.name] = answers.rough_changes(steps, tasks)
        except ValueError as error:
            form = "The effect of {} could not be worked out. {}"
            notes.append(sentence(form, label(steps.name), prose(str(error))))
    sizes = _sizes(rough, schema.outputs is not None)
    ranked = sorted((x for x in candidates if x.name in sizes), key=lambda x: -sizes[x.name])
    effects = [Effect.of(answers, steps) for steps in ranked[:_MOST_INPUTS]]
    if others := [label(steps.name) for steps in ranked[_MOST_INPUTS:]]:
        form = "Left out, as they move the predictions least: {}, which are {}."
        notes.append(sentence(form, counted(len(others), "input"), series(others)))
    variation = {name: changes.std(0).max() for name, changes in rough.items()}
    least = _LEAST_VARIATION * max(sizes.values(), default=0.0)
    by_variation = sorted(effects, key=lambda effect: -variation[effect.steps.name])
    varying = [
        _task_step(effect, rough[effect.steps.name])
        for effect in by_variation[: 2 if len(tasks) <= _FEW_TASKS else 1]
        if variation[effect.steps.name] > least
    ]
    return InputEffects(
        answers.measure, effects, varying, notes + _notes_on_levels(answers, effects)
    )
