"""Comparisons of models over random splits, and the runs behind ``mthol reproduce``."""

from mthol.experiments.results import Results
from mthol.experiments.runner import evaluate

__all__ = ["Results", "evaluate"]
