"""The kinds of thing that a saved model may hold, under their names in the file.

These names, and each class's fields, are the format. To change one, raise `FORMAT`, and add a
function to `MIGRATIONS` that rewrites the JSON of the format before.
"""

from collections.abc import Callable
from typing import Any

import numpyro.distributions as dist

from mthol import baselines, estimators, kernels, preconditioners, solvers
from mthol.estimators.columns import Input
from mthol.estimators.gp_fit import GPRun
from mthol.estimators.gp_problem import GPProblem
from mthol.estimators.gp_units import TargetUnits
from mthol.estimators.kernel_map import KernelMap
from mthol.estimators.linear_fit import Run, Units
from mthol.estimators.scaling import Scaling
from mthol.estimators.schema import Rows, Schema
from mthol.gp.covariance import Grid
from mthol.inference.diagnostics import Diagnostics
from mthol.inference.evidence import Hierarchy
from mthol.inference.gaussian import Shrinker, Spread
from mthol.inference.gp_posterior import FittedGP
from mthol.inference.least_squares import Squash
from mthol.inference.nuts import Chains
from mthol.inference.posterior import Draws, ModeApproximation
from mthol.inference.problem import Problem
from mthol.models.gp import GPPrior, GPRows
from mthol.models.linear import LinearPrior

FORMAT = 1
MIGRATIONS: dict[int, Callable[[Any], Any]] = {}


def _exported(module: Any, prefix: str, *more: str) -> dict[str, type]:
    found = {name: getattr(module, name) for name in (*module.__all__, *more)}
    return {
        prefix + name: kind
        for name, kind in found.items()
        if isinstance(kind, type) and kind not in (kernels.Kernel, solvers.SolverWarning)
    }


ESTIMATORS = _exported(estimators, "") | _exported(baselines, "baselines.")
DISTRIBUTIONS = {"LogNormal": dist.LogNormal, "HalfNormal": dist.HalfNormal}
RECORDS: dict[str, type] = {
    "table.schema": Schema,
    "table.input": Input,
    "table.rows": Rows,
    "table.scaling": Scaling,
    "table.kernel_map": KernelMap,
    "nuts.chains": Chains,
    "nuts.diagnostics": Diagnostics,
    "linear.problem": Problem,
    "linear.units": Units,
    "linear.prior": LinearPrior,
    "linear.run": Run,
    "linear.draws": Draws,
    "linear.mode": ModeApproximation,
    "linear.hierarchy": Hierarchy,
    "linear.spread": Spread,
    "linear.shrinker": Shrinker,
    "gp.problem": GPProblem,
    "gp.units": TargetUnits,
    "gp.rows": GPRows,
    "gp.grid": Grid,
    "gp.prior": GPPrior,
    "gp.run": GPRun,
    "gp.posterior": FittedGP,
    "gp.squash": Squash,
    **_exported(kernels, "kernels.", "Sum", "Product", "Restricted"),
    **_exported(solvers, "solvers."),
    **_exported(preconditioners, "preconditioners."),
}
