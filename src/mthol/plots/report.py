"""A fit's summary and pictures as one HTML page, which needs no other file."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from typing import NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mthol.estimators.base import fit_of
from mthol.estimators.bayesian import BayesianEstimator
from mthol.gp.fit import GPFit
from mthol.linear.fit import LinearFit
from mthol.plots import effects, fitting, fonts, predictive, sums, tasks
from mthol.plots.canvas import new_figure
from mthol.version import __version__

_MOST_ROWS = 1500
_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>mthol report</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 52em; margin: 2em auto; padding: 0 1em;
  color: #111; background: white }
pre { background: #f4f4f4; padding: 1em; overflow-x: auto; font-size: 13px }
img, svg { max-width: 100%; height: auto; overflow: visible }
.warning { border-left: 4px solid #D55E00; padding-left: 1em; font-weight: bold }
</style></head><body>
"""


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


class _Picture(NamedTuple):
    title: str
    caption: str
    draw: Callable[..., object]
    size: tuple[float, float] = (7.5, 4.2)

    def html(self) -> str:
        figure = new_figure(*self.size)
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", f"Glyph .* missing|Matplotlib currently does not support|{fonts.NO_FONT}"
            )
            self.draw(ax=figure.subplots())
            image = (_as_svg if fonts.lacking(figure) else _as_png)(figure, self.title)
        return f"<h2>{escape(self.title)}</h2>\n<p>{escape(self.caption)}</p>\n{image}"


def _of_rows(
    model: BayesianEstimator, X: pd.DataFrame, y: pd.Series | pd.DataFrame, held_out: bool
) -> Iterator[_Picture]:
    rows = np.sort(np.random.default_rng(0).permutation(len(X))[:_MOST_ROWS])
    which = "These are " + f"{len(rows):,} of " * (len(rows) < len(X)) + f"the {len(X):,} "
    which += "test rows." if held_out else "training rows, which flatter the model."
    given = model, X.iloc[rows], y.iloc[rows]
    several = len(fit_of(model).schema.class_names) > 2
    caption = "A dark diagonal means that the model tells the classes apart. " * several + which
    yield _Picture("Predictions", caption, partial(predictive.predictions, *given))
    caption = f"Points near the diagonal mean that the uncertainty is honest. {which}"
    yield _Picture("Calibration", caption, partial(predictive.calibration, *given), (4.8, 4.8))


def _of_model(model: BayesianEstimator) -> Iterator[_Picture]:
    several = len((fit := fit_of(model)).schema.tasks) > 1
    if several:
        for order, caption in (
            (1, "Red tasks respond to the inputs alike, and blue ones in opposite ways."),
            (2, "Order 2 also links two tasks that are both like a third."),
        ):
            draw = partial(tasks.task_correlation, model, order)
            yield _Picture(f"How the tasks relate, at order {order}", caption, draw, (7.5, 6.5))
        caption = "Each task is joined to the two with which it is most strongly correlated."
        yield _Picture("The task graph", caption, partial(tasks.task_graph, model), (7.5, 7.5))
    if isinstance(fit, LinearFit) and (count := len(fit.coefficient_names)):
        caption = "Widely spread ticks mean that the tasks differ in that input's effect."
        size = 7.5, 1.8 + 0.22 * min(30, count)
        yield _Picture("Coefficients", caption, partial(effects.coefficients, model), size)
        if several and effects.separate_baseline(fit):
            caption = "The input whose effect differs most by task, beside one model for each task."
            yield _Picture("Shrinkage", caption, partial(effects.shrinkage, model))
    if isinstance(fit, GPFit) and fit.prior.parts:
        caption = "The model is a sum of these terms. One that the data do not need is near 0."
        yield _Picture("Terms", caption, partial(sums.terms, model), (7.5, 3.5))
    if fitting.knows_degree(model):
        caption = "Data often say little about the degree, and then any degree will do."
        yield _Picture("The degree", caption, partial(fitting.degree, model))
    caption = "A search's gradient should fall; NUTS chains should overlap and have no trend."
    yield _Picture("Convergence", caption, partial(fitting.convergence, model))


def page(
    model: BayesianEstimator,
    X: pd.DataFrame | None = None,
    y: pd.Series | pd.DataFrame | None = None,
    held_out: bool = False,
) -> str:
    """The page. With a DataFrame X and its y, it also shows predictions for those rows."""
    pictures = [*(() if X is None else _of_rows(model, X, y, held_out)), *_of_model(model)]
    parts = [
        "<h1>mthol report</h1>",
        '<p class="warning">This fit did not converge, so do not trust it.</p>'
        * (fit_of(model).trouble is not None),
        f"<h2>Summary</h2>\n<pre>{escape(model.summary())}</pre>",
        *(picture.html() for picture in pictures),
        f"<p>Made by mthol {__version__}.</p>",
    ]
    return _HEAD + "\n".join(filter(None, parts)) + "\n</body></html>\n"
