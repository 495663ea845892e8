"""The shape of the Gaussian hierarchy's posterior, by which `coordinates` steers the sampler.

All effects are in units of their scales at the mode. ``W`` is turned to its *principal axes*: the
directions of a task's effects, in order of how much the data say of them.
"""

from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, Integers
from mthol.linear.gaussian.solve import Solved
from mthol.linear.gaussian.two_level import Shrinker, stacked
from mthol.linear.scales.evidence import FunctionMode, ScalesMode

_LEAST_NOISE_SPREAD = 0.05


class LevelGeometry(NamedTuple):
    """The further groupings' effects ``u``, and how the other effects follow them."""

    #: ``τ_g`` for each level.
    scales: Floats
    mean: Floats
    #: What the rows add to each one's prior precision of 1.
    precision: Floats
    #: A sparse matrix. A change ``δ`` in ``u[level[k]]`` moves the target of row ``place[k]`` of
    #: the least squares, numbered through all the tasks, by ``δ * inside[k]``.
    level: Integers
    place: Integers
    inside: Floats
    #: From such moves of the targets, to those of ``ε`` and of `Geometry.scaled_estimates`.
    to_shared: Floats
    to_local: Floats


class PopulationGivenMatrix(NamedTuple):
    """The likelihood of the population's effects at a given ``W``, in its own eigenbasis."""

    basis: Floats
    #: The precision along each eigenvector.
    precisions: Floats
    #: The products of those directions' design with that of ``W``, and with the targets.
    with_matrix: Floats
    with_targets: Floats


class NoiseGeometry(NamedTuple):
    """The likelihood of each ``log σ_i``, as a normal's precision and precision times mean."""

    precision: Floats
    shift: Floats


class Geometry(NamedTuple):
    """The posterior given the levels. The population's effects are ``shared + root @ ε``."""

    shared: Floats
    root: Floats
    #: ``[k, j]``: the part of the precision of ``ε_k`` that is due to the prior of effect ``j``.
    from_prior: Floats
    #: ``[k, j]``: the part of its variance that is due to the principal axis ``j``.
    from_axes: Floats
    #: The singular values and vectors of each task's design, on the principal axes.
    local: Shrinker
    #: A task's least squares estimates in that basis are
    #: ``(scaled_estimates - coupling @ ε) / local.values``.
    scaled_estimates: Floats
    coupling: Floats
    #: The principal axes, as columns.
    axes: Floats
    #: ``(m, q)``: the share of each entry's prior variance that the data leave.
    open_share: Floats
    #: The sizes that the data leave open move together. This reflection makes that one coordinate.
    reflection: Floats
    #: ``(m, q)``: the mean of ``Wᵀ``.
    local_mean: Floats
    levels: LevelGeometry | None
    #: Only in the noncentred form.
    given_matrix: PopulationGivenMatrix | None
    noise: NoiseGeometry | None
    #: If the degree can be below 1: the squared singular value that is too small to be seen.
    unseen: Floats | None


def _noise_geometry(mode: ScalesMode, function: FunctionMode) -> NoiseGeometry | None:
    problem, offsets, noise = mode.problem, function.point.noise, function.solved.scales.noise
    if not problem.likelihood.has_noise:
        return None
    # A row's information is 2, times the squared share of its variance that is learned.
    precision = 2 * problem.per_task((noise[problem.rows.task] / problem.sizes(noise)) ** 4)
    # At the mode, the likelihood's gradient balances the prior's.
    gradient = 2 * offsets.values / max(offsets.spread, _LEAST_NOISE_SPREAD) ** 2
    return NoiseGeometry(precision, precision * np.log(noise) + gradient)


def _level_geometry(solved: Solved, root: Floats) -> LevelGeometry | None:
    if solved.crossed is None:
        return None
    two_level = solved.two_level
    basis, s = two_level.shared
    inside = solved.crossed.inside.tocoo()
    return LevelGeometry(
        scales=np.repeat(solved.scales.groups, solved.squares.level_counts),
        mean=solved.standard[solved.hierarchy.width :],
        precision=solved.crossed.diagonal() - 1,
        level=inside.col,
        place=inside.row,
        inside=inside.data,
        to_shared=np.linalg.solve(root, basis.T * (s / (1 + s**2))) @ two_level.reader,
        to_local=two_level.left.mT,
    )


def _reflection(direction: Floats) -> Floats:
    """Householder's: it makes this direction an axis, and moves its small entries' axes little."""
    normal = direction / np.linalg.norm(direction)
    normal[normal.argmax()] += 1
    return np.eye(len(normal)) - 2 * np.outer(normal, normal) / (normal @ normal)


def _population_given_matrix(solved: Solved, axes: Floats) -> PopulationGivenMatrix:
    design = solved.two_level.design
    precisions, basis = np.linalg.eigh(stacked(design).T @ stacked(design))
    by_task = (design @ basis).mT @ solved.local_design @ axes
    return PopulationGivenMatrix(
        basis, np.maximum(precisions, 0), np.hstack(list(by_task)), stacked(design @ basis).T
    )


def measure(mode: ScalesMode, function: FunctionMode, centered: bool, low_degree: bool) -> Geometry:
    solved, two_level = function.solved, function.solved.two_level
    basis, s = map(np.asarray, two_level.local)
    # Turned so that the slopes' prior precision is diagonal in ε.
    root = two_level.root @ np.linalg.eigh(two_level.root[:-1].T @ two_level.root[:-1])[1]
    axes = np.linalg.eigh(two_level.local.explained())[1]
    turned = basis @ axes
    coupling = two_level.left.mT @ two_level.design @ root
    leaked = turned.mT @ ((s / (1 + s**2))[..., None] * coupling)
    residuals = two_level.left.mT @ solved.residual[..., None]
    fitted = s[..., None] * basis @ solved.local_mean[..., None]
    open_share = 1 - ((s**2 / (1 + s**2))[..., None] * turned**2).sum(1)
    m, q = open_share.shape
    return Geometry(
        shared=solved.standard[: solved.hierarchy.width],
        root=root,
        from_prior=root.T**2,
        from_axes=(leaked**2).sum(0).T,
        local=Shrinker(turned, s),
        scaled_estimates=(residuals + fitted)[..., 0],
        coupling=coupling,
        axes=axes,
        open_share=open_share.clip(0, 1),
        reflection=_reflection(open_share.mean(1 if m < q else 0) + 0.01),
        local_mean=solved.local_mean @ axes,
        levels=_level_geometry(solved, root),
        given_matrix=None if centered else _population_given_matrix(solved, axes),
        noise=_noise_geometry(mode, function),
        unseen=np.asarray(open_share.mean()) if low_degree else None,
    )
