"""Pictures of a fitted model. All but `curves` take matplotlib axes as ``ax``, and return them."""

from mthol.plots.checks import residuals
from mthol.plots.courses import curves
from mthol.plots.effects import coefficients, shrinkage
from mthol.plots.fitting import convergence, degree
from mthol.plots.predictive import calibration, predictions
from mthol.plots.sums import terms
from mthol.plots.tasks import task_correlation, task_graph

__all__ = [
    "calibration",
    "coefficients",
    "convergence",
    "curves",
    "degree",
    "predictions",
    "residuals",
    "shrinkage",
    "task_correlation",
    "task_graph",
    "terms",
]
