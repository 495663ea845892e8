"""Work out all that the page says, section by section."""

import warnings
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from mthol.estimators.bayesian import bayesian_fit
from mthol.fitted.bayesian import BayesianFit
from mthol.gp.model.fitted.fit import GPFit
from mthol.report import task_rows
from mthol.report.accuracy import HeldOutScores, Table
from mthol.report.answers import Answers
from mthol.report.charts import Forest, Plot
from mthol.report.effects import InputEffects, find_effects
from mthol.report.evidence import Evidence
from mthol.report.likeness import Likeness
from mthol.report.measure import Measure
from mthol.report.panels import Panels
from mthol.report.row_plots import against_predictions
from mthol.report.standing import Standing
from mthol.report.task_rows import Predictions
from mthol.report.words import label, prose, sentence, series
from mthol.tables.columns import counted

_MOST_PLOTTED_ROWS = 1000
# Fewer tasks say too little of their population for its mean to be worth quoting.
_LEAST_POPULATION = 8


class Section(NamedTuple):
    lines: list[Markup]
    table: Table | None = None
    plot: Plot | None = None
    forest: Forest | None = None


class Contents(NamedTuple):
    overall: list[Markup]
    accuracy: Section
    inputs: Section
    #: How the levels are compared, and then each comparison.
    standing_notes: list[Markup]
    standings: list[Standing]
    likeness: Likeness | None
    panel_notes: list[Markup]
    panels: Panels


def _accuracy_of(
    fit: BayesianFit, evidence: Evidence | None, output: object
) -> HeldOutScores | None:
    """``output`` is None for a long table."""
    if evidence is None or evidence.check is None:
        return None
    outputs = fit.schema.outputs
    column = None if outputs is None else list(outputs).index(output)
    target = Measure.of(fit).target if outputs is None else output
    is_forecast = evidence.hold_out == "later"
    return HeldOutScores.of(evidence.check, column, target, is_forecast, fit.likelihood.is_discrete)


def _accuracy(fit: BayesianFit, measure: Measure, evidence: Evidence | None) -> Section:
    accuracy = _accuracy_of(fit, evidence, None)
    if evidence is None or evidence.check is None or accuracy is None:
        return Section([])
    _, _, model, X, y = evidence.check
    rows = np.random.default_rng(0).permutation(len(X))[:_MOST_PLOTTED_ROWS]
    checked = bayesian_fit(model)
    plot = None
    # A fit to some of the rows may not have seen every class.
    if checked.schema.class_names == fit.schema.class_names:
        new = checked.schema.read(X.iloc[rows], "The model")
        plot = against_predictions(
            measure, None, Predictions.of(checked, measure, new, y.iloc[rows])
        )
    return Section(accuracy.sentences(), accuracy.table(), plot)


def _accuracy_by_column(accuracies: dict[int, HeldOutScores]) -> Section:
    if not accuracies:
        return Section([])
    better = [label(x.target) for x in accuracies.values() if x.beats_the_guess]
    lines = [
        sentence(
            "It clearly beats {} for {} of {}{}. Each column's own error is given below.",
            next(iter(accuracies.values())).guess,
            len(better),
            counted(len(accuracies), "column"),
            sentence(": {}", series(better)) if better else "",
        )
    ]
    return Section(lines)


def _seasons(fit: BayesianFit) -> dict[Hashable, Markup]:
    """A time with seasons has no effect of its own to quote."""
    if not isinstance(fit, GPFit) or (timeline := fit.problem.timeline) is None:
        return {}
    form = "A pattern in {} repeats with a period of {}. Each task's curve shows it."
    return {
        name: sentence(form, label(name), series(map(timeline.season_name, timeline.periods)))
        for name, cells in fit.schema.cells.items()
        if timeline.periods and cells.start == timeline.column
    }


def _inputs(answers: Answers, effects: InputEffects, seasons: list[Markup]) -> Section:
    schema = answers.fit.schema
    if not effects.effects:
        return Section(
            [*seasons, *effects.notes] or [Markup("The model has no input that varies.")]
        )
    basis = "on average over the rows"
    if not answers.is_over_rows:
        basis = "at average inputs, since the model was saved without its rows"
    caution = sentence(
        "Each changes one input with the others held still, {}. They are associations, and need "
        "not be causes. Where an input does nothing, one comparison in ten looks clear by chance.",
        basis,
    )
    if schema.outputs is not None:
        lines = effects.sentences_on_columns(list(schema.tasks))
        sizes = Markup("The sizes are given below, in each column's own units.")
        return Section([*lines, sizes, *seasons, *effects.notes, caution])
    return Section(
        [*effects.sentences(), *seasons, *effects.notes, caution], forest=effects.forest()
    )


def _tasks_with_effects(answers: Answers) -> list[object]:
    """A task column that is also an input cannot be set apart from that input."""
    schema, columns = answers.fit.schema, answers.columns
    can_differ = schema.tasks_have_effects and columns.input(columns.task) is None
    return (columns.levels(columns.task) or []) if can_differ and len(schema.tasks) > 1 else []


def _further_standings(answers: Answers) -> Iterator[Standing]:
    for grouping in answers.fit.schema.groups:
        name, *others = grouping.columns
        if not others and answers.columns.input(name) is None and len(grouping.levels) > 1:
            yield Standing(answers.measure, answers.by_level(name))


def _standing_notes(answers: Answers, standings: list[Standing]) -> list[Markup]:
    if not standings:
        return []
    rows = answers.rows_for(max(len(standing.comparison.levels) for standing in standings))
    inputs = "the inputs of all the rows" if answers.is_over_rows else "average inputs"
    if rows is not answers.reference:
        inputs = f"the inputs of {len(rows.X):,} rows that stand for all"
    form = (
        "All are compared at {}, so that only their own differences show. One stands out if it "
        "differs from the middle one by more than chance could explain among so many."
    )
    return [sentence(form, inputs)]


def _with_rows(panels: Panels, evidence: Evidence | None) -> tuple[Panels, list[Markup]]:
    if evidence is None:
        return panels, [Markup("This page was made from a saved model, so it shows no rows.")]
    fit, measure, data = panels.fit, panels.measure, evidence.data
    time = task_rows.time_input(fit, data.time)
    rows = task_rows.fitted_rows(fit, measure, data, time)
    panels = panels._replace(time=time, rows=rows)
    notes = [Markup("The model has seen these rows, so it predicts them better than new ones.")]
    if time is None:
        return panels, notes
    try:
        panels = panels._replace(forecasts=task_rows.forecasts(fit, measure, data, time, rows))
    except ValueError as error:
        return panels, [*notes, prose(f"There are no forecasts. {error}")]
    note = (
        "In a forecast, inputs that move with time go on, and the interval allows for unknown ones."
    )
    return panels, [*notes, Markup(note)]


def _overall(answers: Answers) -> list[Markup]:
    if 0 < len(_tasks_with_effects(answers)) < _LEAST_POPULATION:
        return []
    measure, estimates = answers.measure, answers.overall()
    where = "Over all the rows" if answers.is_over_rows else "At average inputs"
    if _tasks_with_effects(answers):
        where += ", and over tasks like these"
    parts = [
        sentence("{} is {}", measure.name(part), measure.value_phrase(estimates[:, part]))
        for part in range(measure.num_parts)
    ]
    return [sentence("{}, {}.", where, series(parts, 5))]


def _task_standings(answers: Answers, effects: InputEffects) -> list[Standing]:
    if not _tasks_with_effects(answers):
        return []
    in_means = Standing(answers.measure, answers.by_level(answers.columns.task))
    return [in_means, *(Standing.in_effect(answers, step) for step in effects.varying)]


def _of_a_long_table(contents: Contents, answers: Answers, effects: InputEffects) -> Contents:
    of_tasks = _task_standings(answers, effects)
    standings = [*of_tasks, *_further_standings(answers)]
    return contents._replace(
        overall=_overall(answers),
        standing_notes=_standing_notes(answers, standings),
        standings=standings,
        panels=contents.panels._replace(standings=of_tasks),
    )


def _with_answers(contents: Contents, answers: Answers) -> Contents:
    seasons = _seasons(answers.fit)
    effects = find_effects(answers, _tasks_with_effects(answers), list(seasons))
    contents = contents._replace(inputs=_inputs(answers, effects, list(seasons.values())))
    if answers.fit.schema.outputs is None:
        return _of_a_long_table(contents, answers, effects)
    return contents._replace(panels=contents.panels._replace(effects=effects))


def _without_answers(fit: BayesianFit, measure: Measure, evidence: Evidence | None) -> Contents:
    schema = fit.schema
    is_wide = schema.outputs is not None
    by_column = {k: _accuracy_of(fit, evidence, x) for k, x in enumerate(schema.tasks) if is_wide}
    accuracies = {k: accuracy for k, accuracy in by_column.items() if accuracy is not None}
    likeness = Likeness.of(fit) if len(schema.tasks) > 1 and not fit.unrelatable else None
    panels = Panels(fit, measure, fit.task_rows.tolist(), likeness, accuracies)
    panels, panel_notes = _with_rows(panels, evidence)
    return Contents(
        overall=[],
        accuracy=_accuracy_by_column(accuracies) if is_wide else _accuracy(fit, measure, evidence),
        inputs=Section([Markup("The model mixes its inputs, so none has an effect of its own.")]),
        standing_notes=[],
        standings=[],
        likeness=likeness,
        panel_notes=panel_notes,
        panels=panels,
    )


def contents(fit: BayesianFit, evidence: Evidence | None) -> Contents:
    """A mean that cannot be worked out, such as one that overflows, loses no other section."""
    try:
        if (answers := Answers.of(fit)) is None:
            return _without_answers(fit, Measure.of(fit), evidence)
        return _with_answers(_without_answers(fit, answers.measure, evidence), answers)
    except (ValueError, MemoryError) as error:
        message = f"The effects and the tasks' means could not be worked out. {error}"
        partial_contents = _without_answers(fit, Measure.of(fit), evidence)
        warnings.warn(message, stacklevel=2)
        return partial_contents._replace(inputs=Section([prose(message)]))
