"""The report's pictures, each with a caption and inside the page."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from mthol.estimators.base import fit_of
from mthol.estimators.bayesian import BayesianEstimator, bayesian_fit
from mthol.fitted.fit import OVERFLOWS
from mthol.gp.model.fitted.fit import GPFit
from mthol.linear.fit import LinearFit
from mthol.plots import checks, courses, effects, fitting, fonts, predictive, sums, tasks
from mthol.plots.canvas import new_figure
from mthol.report.evidence import Evidence
from mthol.tables.schema import FILLED

_MOST_ROWS = 1500


def _as_png(figure: Figure, title: str) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png")
    data = base64.b64encode(image.getvalue()).decode()
    return f'<img alt="{escape(title)}" src="data:image/png;base64,{data}">'


def _as_svg(figure: Figure, title: str) -> str:
    """The reader's browser draws the text, in its own fonts. The data are pixels, to stay small."""
    for ax in figure.axes:
        for artist in (*ax.lines, *ax.collections):
            artist.set_rasterized(True)
        # A label must end at its tick, however long it turns out in that font.
        for label in ax.get_xticklabels():
            if label.get_rotation():
                label.set(rotation_mode="anchor", ha="right", va="center")
    image = io.StringIO()
    with matplotlib.rc_context(
        {"svg.fonttype": "none", "svg.image_inline": True, "svg.hashsalt": "mthol"}
    ):
        figure.savefig(
            image, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    return f'<svg role="img" aria-label="{escape(title)}"' + image.getvalue().partition("<svg")[2]


class Picture(NamedTuple):
    title: str
    caption: str
    draw: Callable[..., object]
    size: tuple[float, float] = (7.5, 4.2)
    panels: bool = False

    def html(self) -> str:
        figure = new_figure(*self.size)
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", f"Glyph .* missing|Matplotlib currently does not support|{fonts.NO_FONT}"
            )
            warnings.filterwarnings("ignore", f"{FILLED}|.* categories not seen")
            try:
                self.draw(**({"figure": figure} if self.panels else {"ax": figure.subplots()}))
            except ValueError as error:
                if not str(error).startswith(OVERFLOWS):
                    raise
                image = f"<p>It could not be drawn. {escape(str(error))}</p>"
            else:
                image = (_as_svg if fonts.lacking(figure) else _as_png)(figure, self.title)
        words = f"<h2>{escape(self.title)}</h2>\n<p>{escape(self.caption)}</p>"
        return f"<section>{words}\n{image}</section>"


def of_rows(model: BayesianEstimator, evidence: Evidence) -> Iterator[Picture]:
    data, check = evidence.data, evidence.check
    if data.time:
        caption = (
            "The rows of a few tasks, from low to high, with their curves and a short forecast. "
            "Inputs that move with time are carried along, and the band allows for unknown ones."
        )
        draw = partial(courses.curves, model, data.X, data.y, along=data.time)
        size = courses.figure_size(min(courses.PANELS, len(model.tasks_)))
        yield Picture("Curves over time", caption, draw, size, panels=True)
    model, X, y = (model, data.X, data.y) if check is None else (check.model, check.X, check.y)
    rows = np.sort(np.random.default_rng(0).permutation(len(X))[:_MOST_ROWS])
    which = f"These are {len(rows):,} of " if len(rows) < len(X) else "These are "
    if check is None:
        which += f"the {len(X):,} training rows, which flatter the model."
    elif evidence.hold_out == "test":
        which += f"the {len(X):,} test rows."
    else:
        which += f"the {len(X):,} rows that one of the check's fits did not see."
    X, y = X.iloc[rows], y.iloc[rows]
    caption = which
    if len(fit_of(model).schema.class_names) > 2:
        caption = f"A dark diagonal means that the model tells the classes apart. {which}"
    yield Picture("Predictions", caption, partial(predictive.predictions, model, X, y))
    caption = f"Points near the diagonal mean that the uncertainty is honest. {which}"
    yield Picture("Calibration", caption, partial(predictive.calibration, model, X, y), (4.8, 4.8))
    caption = f"The means should stay near 0. A bend is something that the model misses. {which}"
    yield Picture("Residuals", caption, partial(checks.residuals, model, X, y))


def of_model(model: BayesianEstimator) -> Iterator[Picture]:
    fit = bayesian_fit(model)
    several = len(fit.schema.tasks) > 1
    if several and not fit.unrelatable:
        for order, caption in (
            (1, "Red tasks respond to the inputs alike, and blue ones in opposite ways."),
            (2, "Order 2 also links two tasks that are both like a third."),
        ):
            draw = partial(tasks.task_correlation, model, order)
            yield Picture(f"How the tasks relate, at order {order}", caption, draw, (7.5, 6.5))
        caption = "Each task is joined to the two with which it is most strongly correlated."
        yield Picture("The task graph", caption, partial(tasks.task_graph, model), (7.5, 7.5))
    if isinstance(fit, LinearFit) and (count := len(fit.coefficient_names)):
        caption = "Widely spread ticks mean that the tasks differ in that input's effect."
        size = 7.5, 1.8 + 0.22 * min(30, count)
        yield Picture("Coefficients", caption, partial(effects.coefficients, model), size)
        if several and effects.can_fit_alone(fit):
            caption = (
                "The input whose effect differs most by task, beside a fit to each task alone."
            )
            yield Picture("Shrinkage", caption, partial(effects.shrinkage, model))
    if isinstance(fit, GPFit) and fit.terms.kernel_terms:
        caption = "The model is a sum of these terms. One that the data do not need is near 0."
        yield Picture("Terms", caption, partial(sums.terms, model), (7.5, 3.5))
    if fitting.knows_degree(model):
        caption = "Data often say little about the degree, and then any degree will do."
        yield Picture("The degree", caption, partial(fitting.degree, model))
    caption = "A search's gradient should fall; NUTS chains should overlap and have no trend."
    yield Picture("Convergence", caption, partial(fitting.convergence, model))
