"""From a formula's rows, to the linear engine's problem and to the preset of its terms."""

import warnings
from dataclasses import replace

import numpy as np

from mthol.arrays import Floats, Mask
from mthol.formulas.design import Design, EffectBlock
from mthol.formulas.schema import FormulaSchema
from mthol.likelihoods import Likelihood
from mthol.linear.flat_prior import aliased_columns
from mthol.linear.levels import CONSTANT
from mthol.linear.preset import LinearPreset, Stated
from mthol.linear.problem import Problem, Units, require_memory
from mthol.rows import Rows
from mthol.rules import Rules
from mthol.tables.columns import listing
from mthol.tables.scaling import Scaling
from mthol.tables.wild import tamed


def _scaling(design: Design, X: Floats, weight: Floats) -> Scaling:
    """A smooth's curves keep their relative sizes, which are its prior."""
    mean, std, scale = Scaling.learn(tamed(X), weight)
    # No column of a design is constant, but rounding or the taming can make one seem so.
    scale = np.where(scale > 0, scale, np.abs(X).max(0))
    scale = np.where(design.is_centred, scale, np.hypot(mean, scale))
    for smooth in design.wiggles:
        scale[smooth.columns] = scale[smooth.columns].max()
    return Scaling(mean * design.is_centred, std, scale)


def _effects(block: EffectBlock) -> tuple[tuple[int, ...], int]:
    """As in `LevelLayout`: its inputs, and its last column."""
    columns = block.columns.tolist()
    return (tuple(columns), CONSTANT) if block.has_intercept else (tuple(columns[:-1]), columns[-1])


def formula_problem(
    schema: FormulaSchema, rows: Rows, likelihood: Likelihood
) -> tuple[Problem, Units]:
    design, num_tasks = schema.design, len(schema.tasks)
    rows = schema.model_rows(rows)
    require_memory(rows, num_tasks)
    scaling = _scaling(design, rows.X, rows.weight)
    has_intercept = design.population.has_intercept
    problem, units = Problem.scaled(rows, num_tasks, likelihood, scaling, has_intercept)
    further = list(map(_effects, design.groupings[schema.tasks_have_effects :]))
    problem = replace(
        problem,
        level_inputs=tuple(inputs for inputs, _ in further),
        last_columns=tuple(last for _, last in further),
    )
    coefficients = np.array(list(map(schema.column_names.index, design.names)), np.intp)
    return problem, units._replace(coefficients=coefficients)


def _warn_of_aliases(problem: Problem, names: list[str], is_flat: Mask) -> None:
    is_aliased = aliased_columns(problem.rows.X[:, is_flat])
    if is_aliased.any():
        warnings.warn(
            "These columns are combinations of each other, so they share their effects, which "
            f"cannot be quoted apart: {listing(np.array(names)[is_flat][is_aliased])}. Remove one "
            "of their terms, or quote means and contrasts.",
            stacklevel=7,
        )


def formula_preset(
    schema: FormulaSchema, problem: Problem, has_noise_by: bool, rules: Rules
) -> LinearPreset:
    """Every effect that the formula gives the population is flat, if the rows outnumber them."""
    design = schema.design
    columns = np.arange(len(design.names))
    is_shared = np.isin(columns, design.population.columns)
    smooths = [smooth for smooth in design.wiggles if is_shared[smooth.columns].all()]
    is_flat = is_shared & ~np.isin(columns, [j for smooth in smooths for j in smooth.columns])
    if is_flat.sum() + 1 >= problem.rows.weight.sum() and problem.likelihood.has_noise:
        is_flat[:] = False
    _warn_of_aliases(problem, design.names, is_flat)
    stated = Stated(
        is_shared=is_shared,
        smooths=smooths,
        has_intercept=design.population.has_intercept,
        tasks_have_effects=schema.tasks_have_effects,
        has_noise_by=has_noise_by,
        noise_is_known=schema.variance is not None,
    )
    varies = np.isin(columns, design.groupings[0].columns if schema.tasks_have_effects else [])
    return LinearPreset(design.names, varies, is_flat, rules=rules, stated=stated)
