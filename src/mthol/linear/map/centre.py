"""The centre of the posterior of each grouping's ``W``, by ``SVI`` with ``AutoDelta``.

The prior sees ``W`` only through its Gram matrix. That of a single best ``W`` is far too small in
whatever the data leave open, so the prior would collapse it at degree 1 and inflate it above. The
prior is therefore taken at the posterior mean of the Gram matrix: that of ``W``, plus what the
posterior's spread adds. The search for the scales ends close to this mode, and supplies the start.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from mthol.arrays import Floats, padded_rows
from mthol.distributions.spectral import log_spectrum
from mthol.inference.mode import Mode, find_mode
from mthol.linear.gaussian.resolution import slices
from mthol.linear.gaussian.roots import Shrinker, symmetric_root
from mthol.linear.levels import first_levels
from mthol.linear.observations import GaussianStatistics
from mthol.linear.priors import SpectrumPrior
from mthol.linear.scales.evidence import FunctionMode, ScalesMode
from mthol.linear.scales.groupings import Relates
from mthol.linear.scales.targets import PseudoTargets

#: The largest gradient, in posterior standard deviations, of a search that counts as converged.
ACCEPTED_GRADIENT = 1e-3
_TOLERANCE = 1e-6


def _sample_matrix(data: GaussianStatistics, d: int, *_: object) -> Array:
    """The site of ``W``, with a flat density."""
    return numpyro.sample(
        "W", dist.ImproperUniform(dist.constraints.real, (), (d, len(data.count)))
    )


def centre_model(
    data: GaussianStatistics,
    d: int,
    D: Array,
    prior: SpectrumPrior,
    degree: Array,
    unresolved: Array,
) -> None:
    """A grouping's ``d`` rows of ``W``, given the other effects. The ``data`` have unit noise.

    ``unresolved`` is a root of what the posterior's spread adds to the Gram matrix.
    """
    W = _sample_matrix(data, d)
    shorter_first = W if d == len(unresolved) else W.T
    typical = jnp.hstack([shorter_first, unresolved])
    numpyro.factor("W_prior", prior.log_prob(log_spectrum(typical), degree))
    effects = D[:, None] * W[: len(D)]
    data.observe(effects[:-1], effects[-1], noise=jnp.ones(()))


class _Coordinates(NamedTuple):
    """Those in which each column of ``W`` is about standard normal, given the others."""

    #: A column's prior covariance has the square root ``sizes[column] * root``.
    root: Floats
    sizes: Floats
    #: What its rows make of that.
    shrinker: Shrinker

    def offsets(self, z: Array) -> dict[str, Array]:
        columns = self.shrinker.apply(z.reshape(len(self.sizes), 1, -1))[:, 0]
        return {"W": jnp.dot(self.root, columns.T) * self.sizes}


def _shrinker(design: Floats, loadings: Floats, sizes: Floats) -> Shrinker:
    """Of each level's ``design`` times the ``loadings`` and its size, a few levels at a time."""
    d = loadings.shape[1]
    values = np.empty((len(design), min(design.shape[1], d)))
    basis = np.empty((*values.shape, d))
    for some in slices(len(design), design[0].size):
        on_column = design[some] @ loadings * sizes[some, None, None]
        _, values[some], basis[some] = np.linalg.svd(on_column, full_matrices=False)
    return Shrinker(basis, values)


def _statistics(
    mode: ScalesMode, function: FunctionMode, pseudo: PseudoTargets, number: int, effects: Floats
) -> Floats:
    """The root of a grouping's `GaussianStatistics`, where its levels have these ``effects``."""
    problem, solved = mode.problem, function.solved
    rows, term = problem.rows, mode.terms.all_groupings[number]
    level = rows.task
    if number:
        level = rows.levels[:, number - 1] - first_levels(problem.level_counts)[number - 1]
    precision = rows.weight * pseudo.precision
    if problem.likelihood.is_conjugate:
        precision = precision / problem.sizes(solved.scales.noise) ** 2
    residuals = pseudo.y - solved.hierarchy.means(rows)
    X = rows.X[:, term.slope_inputs]
    root = GaussianStatistics.from_rows(X, level, residuals, term.num_levels, precision).root
    if not term.has_intercept:
        root = np.delete(root, -2, axis=-1)
    root[..., -1:] += root[..., :-1] @ effects[..., None]
    return root


def find_centre(
    mode: ScalesMode, function: FunctionMode, pseudo: PseudoTargets, number: int, max_steps: int
) -> tuple[Floats, Mode]:
    """How far each level's effects are from the hierarchy's mean, and the record of the search."""
    grouping, posterior = mode.layout.groupings[number], function.solved.groupings[number]
    root = mode.layout.axes(function.point)[number].root
    D = np.exp(function.point.theta[grouping.places])
    m, d = posterior.mean.shape
    if grouping.relates is Relates.EFFECTS:
        start = root @ posterior.mean.T
        # Levels without rows, whose columns stay at 0, let other counts reuse the program.
        column_root, sizes = root, np.ones(len(padded_rows(m)))
    else:
        start = posterior.mean.T @ root.T
        column_root, sizes = np.eye(d), 1 / np.linalg.norm(np.linalg.inv(root), axis=0)
    resolved = grouping.resolved(posterior)
    unresolved = root @ symmetric_root(max(grouping.shape) * np.eye(len(root)) - resolved)
    before = D * start[: len(D)].T
    padding = 0, len(sizes) - m
    squares = np.pad(_statistics(mode, function, pseudo, number, before), (padding, (0, 0), (0, 0)))
    shrinker = _shrinker(squares[..., :-1], D[:, None] * column_root[: len(D)], sizes)
    coordinates = jax.device_put(_Coordinates(column_root, sizes, shrinker))
    data = GaussianStatistics(squares, np.zeros(len(sizes)))
    search = find_mode(
        centre_model,
        (data, d, D, grouping.prior, mode.degree, unresolved),
        {"W": np.pad(start, ((0, 0), padding))},
        jax.tree_util.Partial(_Coordinates.offsets, coordinates),
        d * len(sizes),
        tolerance=_TOLERANCE,
        max_steps=max_steps,
        sites=_sample_matrix,
    )
    return D * search.values["W"][: len(D), :m].T - before, search
