"""The kinds of thing that a saved model may hold, under their names in the file.

These names, and each class's fields, are the format. To change one, raise `FORMAT`, and add a
function to `MIGRATIONS` that rewrites the JSON of the format before.
"""

from collections.abc import Callable
from typing import Any

import numpyro.distributions as dist

from mthol import baselines, estimators, kernels, preconditioners, solvers
from mthol.gp.covariance import Grid
from mthol.gp.fitting import GPRun
from mthol.gp.model import GPPrior, GPRows
from mthol.gp.posterior import FittedGP
from mthol.gp.problem import GPProblem
from mthol.gp.units import TargetUnits
from mthol.inference.diagnostics import Diagnostics
from mthol.inference.least_squares import Squash
from mthol.inference.nuts import Chains
from mthol.linear.evidence import Hierarchy
from mthol.linear.fitting import Run, Units
from mthol.linear.kernel_map import KernelMap
from mthol.linear.model import LinearPrior
from mthol.linear.posterior import Draws, ModeApproximation
from mthol.linear.problem import Problem
from mthol.linear.two_level import Shrinker, Spread
from mthol.tables.columns import Input
from mthol.tables.scaling import Scaling
from mthol.tables.schema import Rows, Schema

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
