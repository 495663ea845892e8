"""Hyperparameters that are held at given values."""

from collections.abc import Mapping

import jax
import numpy as np

from mthol.arrays import Floats, SiteValues
from mthol.gp.model.problem import GPProblem
from mthol.gp.model.term_list import GPTerms
from mthol.gp.model.terms.kernel_sites import kernel_values
from mthol.kernels import Periodic

# What stands for no noise, on the standardised scale: a factorisation needs some.
_JITTER = 3e-5
# The least value of each hyperparameter that need not be positive, and that rule in words.
_RANGES = {"W": ("finite", -np.inf), "noise": ("0 or more", 0.0)}


def _periods(terms: GPTerms) -> SiteValues:
    """A period's evidence has a mode at every alias, and the user knows it."""
    periods = {}
    for term in terms.with_kernels:
        nodes = jax.tree.leaves(term.kernel, lambda node: isinstance(node, Periodic))
        leaves = [id(node.period) for node in nodes if isinstance(node, Periodic)]
        for name, value in kernel_values(term.kernel).items():
            if id(value) in leaves:
                periods[term.prefix + name] = np.asarray(value)
    return periods


def _shapes(terms: GPTerms) -> dict[str, tuple[int, ...]]:
    """Of every hyperparameter that can be held."""
    shapes = {name: np.shape(prior.center) for name, prior in terms.positive_priors().items()}
    if terms.rank:
        shapes |= {"W": (terms.rank, terms.num_tasks), "scale": ()}
    if terms.lines is not None:
        shapes[terms.lines.matrix_name] = (terms.lines.num_effects,) * 2
    if terms.noise is not None:
        shapes["noise"] = (terms.num_tasks,)
    return shapes


def _checked(name: str, given: object, shape: tuple[int, ...]) -> Floats:
    rule, least = _RANGES.get(name.rpartition(".")[2], ("above 0", np.finfo(float).tiny))
    value = np.asarray(given)
    has_shape = value.dtype.kind in "iuf" and value.shape in ((), shape)
    if not (has_shape and np.isfinite(value).all() and (value >= least).all()):
        raise ValueError(f"fixed[{name!r}] must be {rule}: a number, or an array of shape {shape}.")
    return np.full(shape, value, float)


def _standardized(problem: GPProblem, terms: GPTerms, name: str, value: Floats) -> Floats:
    if name == "noise":
        return np.maximum(value / problem.task_scales, _JITTER)
    inputs = terms.lengthscale_inputs(len(problem.input_spreads))
    if name not in inputs or problem.spread is None:
        return value
    spread = problem.input_spreads[inputs[name]]
    if not value.ndim and len(spread) > 1:
        raise ValueError(
            f"fixed has {name!r}, which is one length for several standardised inputs. Give the "
            "kernel a lengthscale for each input, or pass standardize=False."
        )
    return (value / np.where(np.isfinite(spread), spread, 1.0)).reshape(value.shape)


def holding(problem: GPProblem, terms: GPTerms, fixed: object) -> GPTerms:
    """With the user's ``fixed`` values, any periods, and no noise if all of it is known.

    The noise is given in the units of y, and a lengthscale in those of its input.
    """
    if not isinstance(fixed, Mapping | None):
        raise TypeError(f"fixed must be a dict such as {{'noise': 0.0}}, not {fixed!r}.")
    shapes = _shapes(terms)
    held = _periods(terms)
    if problem.rows.noise_is_known(terms.num_tasks):
        held["noise"] = np.full(terms.num_tasks, _JITTER)
    for name, given in (fixed or {}).items():
        if name not in shapes:
            raise ValueError(f"fixed has {name!r}, but this model has {', '.join(shapes)}.")
        held[name] = _standardized(problem, terms, name, _checked(name, given, shapes[name]))
    # A length that is held sets the prior of a line's slopes, in place of the flat one.
    kernel_terms = [
        term._replace(flat_line=None) if f"{term.prefix}lengthscale" in held else term
        for term in terms.kernel_terms
    ]
    return terms._replace(kernel_terms=kernel_terms, held=held)
