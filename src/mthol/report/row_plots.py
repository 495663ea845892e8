"""Pictures of rows beside their predictions."""

import numpy as np
from markupsafe import Markup

from mthol.arrays import Floats
from mthol.estimators.scoring import LEVEL
from mthol.report.charts import Axis, Plot
from mthol.report.measure import Measure
from mthol.report.task_rows import Predictions
from mthol.report.words import input_value, label, sentence
from mthol.tables.inputs import Input

_BINS, _LEAST_IN_A_BIN = 10, 15
# The style sheet has this many colours of line.
_MOST_LINES = 6


def _target_axis(measure: Measure, output: object, values: Floats) -> Axis:
    if measure.schema.classes is not None:
        return Axis.linear(measure.name_of_all_parts(output), np.array([0.0, 100.0]), "%")
    make = Axis.linear if measure.changes_in == "units" else Axis.of_amounts
    return make(measure.target_label(output), values)


def against_predictions(measure: Measure, output: object, rows: Predictions) -> Plot:
    """What was observed: for numbers each row's, and given enough rows, the means of bins."""
    assert rows.truth is not None
    is_seen = ~np.isnan(rows.truth.ravel())
    mean, truth = rows.mean.ravel()[is_seen], rows.truth.ravel()[is_seen]
    axis = _target_axis(measure, output, np.append(mean, truth))
    is_of_classes = measure.schema.classes is not None
    upright = "the share of the rows in which it was so" if is_of_classes else axis.title
    plot = Plot(
        axis._replace(title=sentence("Predicted: {}", axis.title)),
        axis._replace(title=sentence("Observed: {}", upright)),
    ).with_diagonal("where they are equal")
    if not is_of_classes:
        plot = plot.with_dots("rows", mean, truth, "a row")
    count = min(len(mean) // _LEAST_IN_A_BIN, _BINS)
    if count < 3 and not is_of_classes:
        return plot
    bins = np.array_split(mean.argsort(kind="stable"), max(count, 1))
    x, y = np.array([(mean[rows].mean(), truth[rows].mean()) for rows in bins]).T
    return plot.with_dots("means", x, y, "the mean of rows with like predictions")


def _with_means(plot: Plot, measure: Measure, time: Floats, mean: Floats) -> Plot:
    if measure.num_parts == 1:
        return plot.with_line("line", time, mean[:, 0], "predicted")
    for colour, part in enumerate(np.sort(np.argsort(-mean.max(0))[:_MOST_LINES])):
        name = label(measure.schema.class_names[part])
        plot = plot.with_line(f"line colour{colour}", time, mean[:, part], name)
    return plot


def over_time(
    measure: Measure, output: object, time: Input, rows: Predictions, ahead: Predictions | None
) -> Plot:
    assert rows.time is not None
    assert rows.truth is not None
    stretches = [rows] if ahead is None else [rows, ahead]
    when = np.concatenate([x.time for x in stretches if x.time is not None])
    mean = np.concatenate([x.mean for x in stretches])
    bands = [x.ends for x in stretches if x.ends is not None]
    values = np.concatenate([x.ravel() for x in (mean, rows.truth, *bands)])
    ticks = [(x, input_value(time, x)) for x in dict.fromkeys(when[[0, -1]])]
    across = Axis.bare(label(time.name), when)._replace(ticks=ticks)
    plot = Plot(across, _target_axis(measure, output, values), has_end_ticks=True)
    if bands:
        lower, upper = np.concatenate(bands, axis=1)
        plot = plot.with_band(when, lower, upper, f"{LEVEL:.0%} interval")
    plot = _with_means(plot, measure, when, mean)
    if measure.num_parts == 1:
        plot = plot.with_dots("rows", rows.time, rows.truth[:, 0], "observed")
    if ahead is None:
        return plot
    last = rows.time[-1]
    return plot.with_divider(last, Markup("forecast after {}").format(input_value(time, last)))
