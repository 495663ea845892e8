"""All that the page says of one task, or of one column of a wide table."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from mthol.arrays import Integers
from mthol.estimators.scoring import LEVEL
from mthol.fitted.bayesian import BayesianFit
from mthol.report.accuracy import HeldOutScores, Table
from mthol.report.charts import Forest, Plot
from mthol.report.effects import InputEffects
from mthol.report.likeness import Likeness
from mthol.report.measure import Measure
from mthol.report.row_plots import against_predictions, over_time
from mthol.report.standing import Standing
from mthol.report.task_rows import Predictions
from mthol.report.words import input_value, label, number, sentence, series, with_ends
from mthol.tables.columns import counted
from mthol.tables.inputs import Input

_MOST_CLASSES = 6


class Panel(NamedTuple):
    #: The name of the task column, if there is one, and the task's label.
    kind: Markup
    label: Markup
    lines: list[Markup]
    plot: Plot | None
    table: Table | None
    forest: Forest | None


class Panels(NamedTuple):
    """Each list or mapping is by the tasks' numbers."""

    fit: BayesianFit
    measure: Measure
    row_counts: list[int]
    likeness: Likeness | None
    #: Only a wide table's columns have these of their own.
    accuracies: dict[int, HeldOutScores]
    effects: InputEffects | None = None
    standings: Sequence[Standing] = ()
    time: Input | None = None
    rows: list[Predictions] | None = None
    forecasts: list[Predictions] | None = None

    @property
    def order(self) -> Integers:
        """From the highest task to the lowest, where they are compared."""
        return self.standings[0].ranking(0) if self.standings else np.arange(len(self.row_counts))

    def _output(self, task: int) -> object:
        return None if self.fit.schema.outputs is None else self.fit.schema.tasks[task]

    def _on_rows(self, task: int, rows: Predictions | None) -> Iterator[Markup]:
        count = self.row_counts[task]
        size = f"It has {counted(count, 'row')}"
        if rows is None or rows.truth is None or np.isnan(rows.truth).all():
            yield Markup(f"{size}.")
            return
        is_seen = ~np.isnan(rows.truth[:, 0])
        truth, mean = rows.truth[is_seen].mean(0), rows.mean[is_seen].mean(0)
        if is_seen.sum() < count:
            which = "a random" if self.time is None else "the latest"
            size += f", of which {which} {is_seen.sum():,} are used here"
        measure, output = self.measure, self._output(task)
        if measure.schema.classes is None:
            form = "{}. They average {}, and the model's predictions for them {}."
            yield sentence(form, size, number(truth[0], 4), number(mean[0], 4))
            return
        yield Markup(f"{size}.")
        for part in np.sort(np.argsort(-truth, kind="stable")[:_MOST_CLASSES]).tolist():
            form = "{} in {:.1f}% of them, where the model expects {:.1f}%."
            yield sentence(form, measure.event(part, output), truth[part], mean[part])

    def _on_forecast(self, task: int, time: Input, ahead: Predictions) -> Markup:
        assert ahead.time is not None
        measure, output = self.measure, self._output(task)
        when = sentence("At {} {}", label(time.name), input_value(time, ahead.time[-1]))
        if ahead.ends is None:
            chances = [
                sentence("{} is {:.1f}%", measure.name(part, output), ahead.mean[-1, part])
                for part in np.argsort(-ahead.mean[-1], kind="stable")[:_MOST_CLASSES].tolist()
            ]
            return sentence("{}, {}.", when, series(chances))
        texts = with_ends(np.append(ahead.mean[-1], ahead.ends[:, -1]))
        name = measure.target_label(output)
        if measure.schema.classes is not None:
            name, texts = measure.name(0, output), [f"{text}%" for text in texts]
        form = "{}, the forecast of {} is {} ({:.0%} interval {} to {})."
        return sentence(form, when, name, texts[0], LEVEL, *texts[1:])

    def _plot(self, task: int, rows: Predictions | None, ahead: Predictions | None) -> Plot | None:
        if rows is None or not len(rows.task):
            return None
        if self.time is not None:
            return over_time(self.measure, self._output(task), self.time, rows, ahead)
        if self.measure.schema.classes is not None:
            return None
        return against_predictions(self.measure, self._output(task), rows)

    def of(self, task: int) -> Panel:
        output = self._output(task)
        rows = None if self.rows is None else self.rows[task]
        ahead = None if self.forecasts is None else self.forecasts[task]
        lines = list(self._on_rows(task, rows))
        lines += [line for standing in self.standings for line in standing.on_level(task)]
        if ahead is not None and self.time is not None and len(ahead.task):
            lines.append(self._on_forecast(task, self.time, ahead))
        accuracy, effects = self.accuracies.get(task), self.effects
        lines += [] if accuracy is None else accuracy.sentences()
        lines += [] if effects is None else effects.sentences(task, output)
        lines += [] if self.likeness is None else self.likeness.on_task(task)
        return Panel(
            kind=label(self.fit.schema.task_column or ""),
            label=label(self.fit.schema.tasks[task]),
            lines=lines,
            plot=self._plot(task, rows, ahead),
            table=None if accuracy is None else accuracy.table(),
            forest=None if effects is None else effects.forest(task, output),
        )
