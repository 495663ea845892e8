"""Bayesian multi-task learning with a high-order matrix prior.

Names load on first use, so that importing the package does not import JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mthol.version import __version__ as __version__

if TYPE_CHECKING:
    from mthol import (
        baselines,
        datasets,
        distributions,
        experiments,
        kernels,
        likelihoods,
        linalg,
        models,
        plots,
        preconditioners,
        solvers,
    )
    from mthol.distributions import HighOrderMatrixNormal, HighOrderMatrixT, reparameterize
    from mthol.estimators import (
        FormulaClassifier,
        FormulaRegressor,
        MultiTaskClassifier,
        MultiTaskGPClassifier,
        MultiTaskGPRegressor,
        MultiTaskRegressor,
        compare,
        fit,
    )
    from mthol.gp.distribution.marginal import MultiTaskGP
    from mthol.loading import load

__all__ = [
    "FormulaClassifier",
    "FormulaRegressor",
    "HighOrderMatrixNormal",
    "HighOrderMatrixT",
    "MultiTaskClassifier",
    "MultiTaskGP",
    "MultiTaskGPClassifier",
    "MultiTaskGPRegressor",
    "MultiTaskRegressor",
    "baselines",
    "compare",
    "datasets",
    "distributions",
    "experiments",
    "fit",
    "kernels",
    "likelihoods",
    "linalg",
    "load",
    "models",
    "plots",
    "preconditioners",
    "reparameterize",
    "solvers",
]

_HOMES = {
    "FormulaClassifier": "estimators",
    "FormulaRegressor": "estimators",
    "HighOrderMatrixNormal": "distributions",
    "HighOrderMatrixT": "distributions",
    "MultiTaskClassifier": "estimators",
    "MultiTaskGP": "gp.distribution.marginal",
    "MultiTaskGPClassifier": "estimators",
    "MultiTaskGPRegressor": "estimators",
    "MultiTaskRegressor": "estimators",
    "compare": "estimators",
    "fit": "estimators",
    "load": "loading",
    "reparameterize": "distributions",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"mthol.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"mthol.{name}")
    raise AttributeError(f"module 'mthol' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
