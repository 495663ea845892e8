"""Hyperparameters that the user holds at given values."""

from collections.abc import Mapping

import jax
import numpy as np

from mthol.arrays import Floats
from mthol.gp.prior import GPPrior, kernel_values
from mthol.gp.problem import GPProblem
from mthol.kernels import Kernel, Periodic, Restricted
from mthol.kernels.standard import Scaled
from mthol.tables.schema import noise_is_known
from mthol.trees import Node

# What stands for no noise, on the standardised scale: a factorisation needs some.
_JITTER = 3e-5


def _columns(node: object, columns: np.ndarray, found: dict[int, np.ndarray]) -> None:
    if isinstance(node, Scaled):
        found[id(node.lengthscale)] = columns
    elif isinstance(node, Restricted):
        _columns(node.kernel, columns[list(node.columns)], found)
    elif isinstance(node, Node):
        for field in vars(node).values():
            _columns(field, columns, found)


def kernels_of(prior: GPPrior) -> dict[str, Kernel]:
    """Each term's kernel, by what stands in front of its sites' names."""
    related = {} if prior.kernel is None else {"": prior.kernel}
    return related | {f"{part.name}.": part.kernel for part in prior.parts or ()}


def lengthscale_inputs(prior: GPPrior, num_inputs: int) -> dict[str, np.ndarray]:
    """For each site that is a length along some of the inputs: their positions."""
    sites = {}
    for prefix, kernel in kernels_of(prior).items():
        found: dict[int, np.ndarray] = {}
        _columns(kernel, np.arange(num_inputs), found)
        for name, x in kernel_values(kernel).items():
            if id(x) in found:
                sites[prefix + name] = found[id(x)]
            elif name.startswith("lengthscale") and np.shape(x) == (num_inputs,):
                sites[prefix + name] = np.arange(num_inputs)
    return sites


def _periods(prior: GPPrior) -> dict[str, Floats]:
    """A period's evidence has a mode at every alias, and the user knows it."""
    found: dict[str, Floats] = {}
    for prefix, kernel in kernels_of(prior).items():
        nodes = jax.tree.leaves(kernel, lambda node: isinstance(node, Periodic))
        periods = [id(node.period) for node in nodes if isinstance(node, Periodic)]
        values = kernel_values(kernel).items()
        found |= {prefix + name: np.asarray(x) for name, x in values if id(x) in periods}
    return found


def _standardized(problem: GPProblem, prior: GPPrior, name: str, value: Floats) -> Floats:
    if name == "noise":
        return np.maximum(value / problem.units.scale[:-1], _JITTER)
    inputs = lengthscale_inputs(prior, max(problem.rows.X.shape[1], 1))
    if name not in inputs or problem.spread is None or not len(problem.spread):
        return value
    spread = problem.spread[inputs[name]]
    if not value.ndim and len(spread) > 1:
        raise ValueError(
            f"fixed has {name!r}, which is one length for several standardised inputs. Give the "
            "kernel a lengthscale for each input, or pass standardize=False."
        )
    return (value / np.where(np.isfinite(spread), spread, 1.0)).reshape(value.shape)


def holding(problem: GPProblem, prior: GPPrior, fixed: object) -> GPPrior:
    """The noise is in the units of y, and a lengthscale in those of its input."""
    if not isinstance(fixed, Mapping | None):
        raise TypeError(f"fixed must be a dict such as {{'noise': 0.0}}, not {fixed!r}.")
    shapes = {name: np.shape(own.center) for name, own in prior.positives().items()}
    shapes |= {"W": (prior.rank, prior.num_tasks), "scale": ()} if prior.rank else {}
    shapes |= {"noise": (prior.num_tasks,)} if problem.likelihood.has_noise else {}
    held = _periods(prior)
    if noise_is_known(problem.rows.row_noise, prior.num_tasks):
        held["noise"] = np.full(prior.num_tasks, _JITTER)
    for name, given in (fixed or {}).items():
        if name not in shapes:
            raise ValueError(f"fixed has {name!r}, but this model has {', '.join(shapes)}.")
        value = np.asarray(given)
        numeric = value.dtype.kind in "iuf" and value.shape in ((), shapes[name])
        if not numeric or not np.all(
            np.isfinite(value) & ((value > 0) | (name == "W") | ((value == 0) & (name == "noise")))
        ):
            rule = "finite" if name == "W" else "0 or more" if name == "noise" else "above 0"
            raise ValueError(
                f"fixed[{name!r}] must be {rule}: a number, or an array of shape {shapes[name]}."
            )
        held[name] = _standardized(problem, prior, name, np.full(shapes[name], value, float))
    if "line.lengthscale" in held:
        # The user has set the slopes' prior.
        prior = prior._replace(parts=[part._replace(flat_line=None) for part in prior.parts or ()])
    return prior._replace(held=held or None)
