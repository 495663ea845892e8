"""Pictures of a fitted model. Each function takes matplotlib axes as ``ax``, and returns them."""

from mthol.plots.effects import coefficients, shrinkage
from mthol.plots.fitting import convergence, degree
from mthol.plots.predictive import calibration, predictions
from mthol.plots.sums import terms
from mthol.plots.tasks import task_correlation, task_graph

__all__ = [
    "calibration",
    "coefficients",
    "convergence",
    "degree",
    "predictions",
    "shrinkage",
    "task_correlation",
    "task_graph",
    "terms",
]
