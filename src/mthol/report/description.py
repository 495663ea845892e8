"""What was fitted: in plain words, and in a statistician's tables."""

from collections.abc import Iterator

import pandas as pd
from markupsafe import Markup

from mthol.estimators import summary
from mthol.fitted.bayesian import BayesianFit
from mthol.likelihoods import Classes
from mthol.linear.fit import LinearFit
from mthol.report.accuracy import Table
from mthol.report.measure import target_of
from mthol.report.words import label, number, prose, sentence, series
from mthol.tables.columns import counted

_MOST_ROWS = 60


def target_names(fit: BayesianFit) -> list[object]:
    return [target_of(fit.schema)] if fit.schema.outputs is None else list(fit.schema.outputs)


def _tasks(fit: BayesianFit) -> Iterator[Markup]:
    schema = fit.schema
    if len(schema.tasks) < 2 or not schema.tasks_have_effects:
        return
    kind = "column to predict" if schema.task_column is None else label(schema.task_column)
    yield sentence(
        "Each {} is called a task here, and there are {:,}. The model lets them differ, and leans "
        "on the others where a task has few rows.",
        kind,
        len(schema.tasks),
    )


def what_was_fitted(fit: BayesianFit) -> Iterator[Markup]:
    schema = fit.schema
    names = [column.name for column in schema.inputs] or schema.input_names
    inputs = sentence(" from {}", series(map(label, names), 20)) if names else ""
    targets = series(map(label, target_names(fit)))
    size = counted(int(fit.task_rows.sum()), "row" if schema.outputs is None else "value")
    yield sentence("The model predicts {}{}. It was fitted to {}.", targets, inputs, size)
    yield from _tasks(fit)
    if schema.groups:
        groupings = series(label(grouping.name) for grouping in schema.groups)
        yield sentence("It also allows for differences by {}.", groupings)
    if isinstance(fit.likelihood, Classes):
        is_ordered = len(schema.class_names) > 2 and not fit.likelihood.shape
        order = ", from the lowest to the highest," * is_ordered
        yield sentence("The classes{} are {}.", order, series(map(label, schema.class_names)))


def method(fit: BayesianFit) -> Iterator[Markup]:
    """The lines of the summary's head."""
    yield from map(prose, summary.method(fit).strip().splitlines())
    if fit.run.chains is None:
        yield Markup("MAP is a search for the most probable values of the model's variances.")
    else:
        yield Markup("NUTS draws samples of all that is unknown, and the page averages over them.")
    if fit.uses_prior:
        meaning = summary.degree_meaning(fit.run.mean_degree)
        yield prose(f"The degree is the power in the prior on how the tasks differ. {meaning}")


def _as_text(column: pd.Series) -> pd.Series:
    if str(column.name).startswith("share"):
        return column.map("{:.1%}".format)
    return column.map("{:,.0f}".format if (column % 1 == 0).all() else number)


def _as_table(title: str, frame: pd.DataFrame) -> Table:
    if len(frame) > _MOST_ROWS:
        title += f": the first {_MOST_ROWS} of {len(frame):,} rows"
    texts = frame[:_MOST_ROWS].apply(_as_text)
    rows = [[label(name), *cells] for name, *cells in texts.itertuples()]
    return Table([Markup(), *map(label, frame.columns)], rows, prose(title))


def tables(fit: BayesianFit) -> tuple[list[Markup], list[Table]]:
    """The engine's notes, and its tables."""
    description = fit.describe()
    if isinstance(fit, LinearFit) and fit.schema.outputs is not None:
        # Those would average over columns in different units.
        return [], []
    titled = [_as_table(*entry) for entry in description.tables.items() if len(entry[1])]
    return list(map(prose, description.note.splitlines())), titled
