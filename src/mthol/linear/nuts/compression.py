"""The rows as a small least squares problem for each task and level, with unit noise at the mode.

They steer the sampler, and are no part of its density.
"""

from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Floats, Integers, batches, with_intercept
from mthol.linear.levels import own_design
from mthol.linear.problem import Problem
from mthol.linear.terms import GroupEffects, LinearTerms

# A level's rows say nothing in a direction with so small a share of its largest precision.
_ALIASED = 1e-10


class NormalRows(NamedTuple):
    """A normal observation of each row's latent value, and the effects at the mode."""

    problem: Problem
    y: Floats
    #: For all of a row's copies.
    precision: Floats
    #: As in `Hierarchy`.
    effects: Floats
    level_effects: Floats

    def weighted(self, values: Floats) -> Floats:
        return np.sqrt(self.precision)[:, None] * values

    def design(self, term: GroupEffects) -> Floats:
        """That of a level's own effects, weighted."""
        return self.weighted(own_design(self.problem.rows.X, term.columns))


class LevelEntries(NamedTuple):
    """How the further groupings' effects reach the tasks' compressed targets, row by row."""

    task: Integers
    #: The row's weight in each of its task's compressed rows.
    frame: Floats
    #: As from `LevelLayout.entries`, weighted.
    places: Integers
    values: Floats


class TaskRows(NamedTuple):
    """Each task's rows, turned so that only the first few depend on its own effects."""

    #: ``(m, height, effects)``: of a task's own effects. It is upper triangular.
    design: Floats
    #: ``(m, height, p + 1)``: of the sites ``mu`` and ``grand_intercept``.
    shared_design: Floats
    #: Those sites at the mode.
    population: Floats
    #: ``(m, height)``: what the population's effects there leave of the targets.
    targets: Floats
    levels: LevelEntries | None

    @classmethod
    def of(cls, normal: NormalRows, terms: LinearTerms) -> Self:
        rows, population = normal.problem.rows, normal.effects[-1]
        design = normal.weighted(with_intercept(rows.X))
        residuals = np.sqrt(normal.precision) * normal.y - design @ population
        order = np.argsort(~terms.effect_varies, kind="stable")
        height = min(len(order), np.bincount(rows.task).max())
        frame = np.zeros((rows.num_rows, height))
        root = np.zeros((normal.problem.num_tasks, height, len(order)))
        targets = np.zeros(root.shape[:2])
        for tasks, positions in batches(rows.task):
            count = positions.shape[1]
            frame[positions, :count], root[tasks, :count] = np.linalg.qr(
                design[positions][..., order]
            )
            targets[tasks] = (frame[positions] * residuals[positions, None]).sum(1)
        basis = np.eye(len(order)) if terms.basis is None else terms.basis
        centre = 0.0 if terms.population.centre is None else terms.population.centre
        # An input in which the population has no slope has a site that nothing depends on.
        invertible = basis + np.diag(~basis.any(0))
        levels = None
        if terms.groupings:
            places, values = terms.level_layout.entries(rows)
            levels = LevelEntries(rows.task, frame, places, normal.weighted(values))
        return cls(
            design=root[..., : terms.tasks.num_effects],
            shared_design=root @ basis[order],
            population=np.linalg.solve(invertible, population - centre),
            targets=targets,
            levels=levels,
        )


def _sums(labels: Integers, values: Floats, count: int) -> Floats:
    sums = np.zeros((count, *values.shape[1:]))
    np.add.at(sums, labels, values)
    return sums


class LevelRows(NamedTuple):
    """Those of each level of a further grouping, with the tasks' effects integrated out."""

    #: ``(levels, effects, effects)``.
    design: Floats
    targets: Floats

    @classmethod
    def of(
        cls,
        normal: NormalRows,
        term: GroupEffects,
        level: Integers,
        mode: Floats,
        absorbed: Floats,
        residuals: Floats,
    ) -> Self:
        """From each row's ``level``, the levels' effects at the ``mode``, and weighted residuals.

        Rows ``a`` and ``b`` of one task have the entry ``absorbed[a] @ absorbed[b]`` in the hat
        matrix of its own effects.
        """
        design, count = normal.design(term), term.num_levels
        cells, cell = np.unique(normal.problem.rows.task * count + level, return_inverse=True)
        by_cell = _sums(cell, absorbed[..., None] * design[:, None], len(cells))
        precision = _sums(level, design[..., None] * design[:, None], count)
        precision -= _sums(cells % count, by_cell.mT @ by_cell, count)
        values, vectors = np.linalg.eigh(precision)
        sizes = np.sqrt(np.maximum(values, _ALIASED * values.max()))
        gradient = _sums(level, design * residuals[:, None], count)
        root = sizes[..., None] * vectors.mT
        towards = np.einsum("ljk,lj->lk", vectors, gradient) / sizes
        return cls(root, np.einsum("ljk,lk->lj", root, mode) + towards)
