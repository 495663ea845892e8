"""Where the search begins, and a guess at each sample site's posterior spread: its *width*.

A width only scales the search's coordinates, and the first steps of NUTS. Each is one over the root
of a prior precision plus a rough count of the information in the rows.

A positive hyperparameter ``x`` has the site ``log_x``. The related term's sites have no prefix: its
``(d, m)`` matrix ``W`` is ``W_unit`` scaled to the root mean square ``exp(log_size)``.
"""

import numpy as np

from mthol.arrays import Floats, SiteValues
from mthol.gp.covariance.matrix import Covariance
from mthol.gp.model.data import GPData
from mthol.gp.model.search.objective import covariance_at
from mthol.gp.model.search.spreads import learned_spreads
from mthol.gp.model.term_list import GPTerms
from mthol.gp.model.terms.effects_matrix import num_coordinates
from mthol.gp.model.terms.log_normals import LOG_SPREAD
from mthol.gp.model.terms.noise import NOISE_SPREAD, NoiseTerm
from mthol.inference.search import Start, Widths

#: The value and the width of each of some sample sites.
_SiteGuesses = dict[str, tuple[Floats, Floats | float]]
# Each further start has lengthscales that are this many times shorter.
_SHORTER = 3.0
_MOST_SHORTER_STARTS = 5
# From the prior's centre, to most of the targets' spread.
_NOISE_FACTORS = 1.0, 1.5, 2.25
# The width of a site that is not to move.
_STILL = 1e-9


def _even_matrix(d: int, m: int) -> Floats:
    """A matrix with equal singular values and a mean square of 1: unrelated tasks, if it can be."""
    if d > m:
        return d**0.5 * np.eye(d, m)
    return m**0.5 * np.linalg.qr(np.random.default_rng(0).normal(size=(m, d))).Q.T


def _with_alike_tasks(W: Floats) -> Floats:
    """An even matrix of the same shape, whose first row has one value for all the tasks."""
    d, m = W.shape
    return m**0.5 * np.linalg.qr(np.column_stack([np.ones(m), W[: d - 1].T])).Q.T


def _function_freedom(data: GPData) -> float:
    """A function's scales are informed by its degrees of freedom, far fewer than its rows."""
    return float(data.rows.weight.sum() ** 0.5 * (3 if data.likelihood.has_noise else 1))


def _kernel_guesses(terms: GPTerms, freedom: float) -> _SiteGuesses:
    """For the kernels' hyperparameters and the terms' sizes: their priors' centres.

    The entries of a vector stray together by ``between``, and each alone by ``within``.
    """
    centers = dict(terms.held)
    guesses: _SiteGuesses = {}
    for name, prior in terms.positive_priors().items():
        if name in terms.held:
            continue
        # A centre can be a multiple of an earlier hyperparameter.
        centers[name] = np.asarray(prior.center_given(centers))
        size = centers[name].size
        spread = prior.within if size > 1 else np.hypot(prior.between, prior.within)
        # All the tasks together are one observation of their common part.
        share = freedom / (1 + terms.num_tasks) if name == "shared_scale" else freedom
        # The terms of a sum share the data, and most end up hardly known.
        share /= 1 + len(terms.kernel_terms)
        # A matrix has a row for each task, and those split the rows. A vector's entries share them.
        information = 2 * share / size ** (0.5 if centers[name].ndim < 2 else 1)
        width = ((spread or prior.between) ** -2 + information) ** -0.5
        guesses[f"log_{name}"] = np.log(centers[name]).ravel(), width
    return guesses


def _matrix_guesses(terms: GPTerms, freedom: float) -> _SiteGuesses:
    """For ``W``: unrelated tasks, at the prior centre of its size, unless that is held."""
    d, m = terms.rank, terms.num_tasks
    if terms.related is None or not d or "W" in terms.held:
        return {}
    # With fewer rows than tasks, a column of W is one task's loadings, which are less well known.
    width = (2 + freedom / min(d, m)) ** -0.5 * min(1, d / m) ** -0.25
    guesses: _SiteGuesses = {"W_unit": (_even_matrix(d, m), width)}
    if "scale" not in terms.held:
        guesses["log_size"] = np.log(terms.related.scale_center), (1 + freedom) ** -0.5
    return guesses


def _lines_guesses(terms: GPTerms) -> _SiteGuesses:
    """For the matrix of a task's effects: independent ones. Each task is one observation of it."""
    lines = terms.lines
    if lines is None or lines.matrix_name in terms.held:
        return {}
    k = lines.num_effects
    coordinates = np.where(np.arange(num_coordinates(k)) < k, np.log(k) / 2, 0.0)
    return {lines.coordinates_name: (coordinates, (4 * k + terms.num_tasks**0.5) ** -0.5)}


def _noise_guesses(noise: NoiseTerm, counts: Floats) -> _SiteGuesses:
    log_level = np.log(noise.priors["level"].center)
    if not (noise.is_common or noise.learns_spread):
        return {"log_noise": (np.full(len(counts), log_level), (noise.spread**-2 + counts) ** -0.5)}
    guesses: _SiteGuesses = {"log_noise": (log_level[None], counts.sum() ** -0.5)}
    if noise.learns_spread:
        width = (1 + NOISE_SPREAD.center**2 * counts) ** -0.5
        guesses["noise_offsets"] = np.zeros(len(counts)), width
    return guesses


def central_start(data: GPData, terms: GPTerms) -> Start:
    """One point, at the priors' centres."""
    num_tasks, freedom = terms.num_tasks, _function_freedom(data)
    counts = np.bincount(data.rows.task, data.rows.weight, num_tasks).astype(float)
    guesses = _kernel_guesses(terms, freedom) | _matrix_guesses(terms, freedom)
    guesses |= _lines_guesses(terms)
    for name, value in data.likelihood.start().items():
        guesses[name] = value, (1 + counts.sum() / 20) ** -0.5
    if terms.noise is not None and "noise" not in terms.held:
        guesses |= _noise_guesses(terms.noise, counts)
    for name, prior in learned_spreads(terms).items():
        guesses[f"log_{name}"] = np.log(prior.center)[None], num_tasks**-0.5
    if terms.sampled_means is not None:
        width = data.for_each_function((terms.sampled_means.spread**-2.0 + 4) ** -0.5)
        guesses["mean"] = np.zeros((num_tasks, *data.likelihood.shape)), np.asarray(width)
    point = {name: value for name, (value, _) in guesses.items()}
    widths: Widths = {name: width for name, (_, width) in guesses.items()}
    return Start([point], widths)


def nominal_covariance(data: GPData, terms: GPTerms) -> Covariance:
    """The one where a search starts, to choose a solver by."""
    return covariance_at(data, terms, central_start(data, terms).points[0])


def with_shorter_lengths(start: Start, data: GPData, terms: GPTerms) -> Start:
    """With more points, whose lengthscales are shorter, while the rows are dense enough for them.

    From a long lengthscale, a quickly varying function looks like noise, which is a local mode.
    """
    [point] = start.points
    lengths = [
        site
        for term in terms.with_kernels
        for name in term.priors
        if term.tries_shorter and name.endswith("lengthscale")
        if (site := f"log_{term.prefix}{name}") in point
    ]
    if not lengths:
        return start
    # On a grid, n rows in p inputs are n^(1/p) times closer together than the inputs are wide.
    log_closeness = np.log(data.rows.weight.sum()) / np.clip(data.rows.X.shape[1], 1, 100)
    count = min(int(log_closeness / np.log(_SHORTER) + 0.5), _MOST_SHORTER_STARTS)
    points = [
        point | {site: point[site] - times * np.log(_SHORTER) for site in lengths}
        for times in range(max(count, 0) + 1)
    ]
    return start._replace(points=points)


def with_more_noise(start: Start) -> Start:
    """With each of several points at higher noises too, so that none wins by standing in for it."""
    if len(start.points) == 1 or "log_noise" not in start.points[0]:
        return start
    points = [
        point | {"log_noise": point["log_noise"] + np.log(factor)}
        for factor in _NOISE_FACTORS
        for point in start.points
    ]
    return start._replace(points=points)


def leading_starts(start: Start, terms: GPTerms) -> list[Start]:
    """One start for each term that could take up a wiggle, since each choice is a local mode.

    Those are the related term and the ones that ``can_lead``, if their size is learned.
    """
    first = start.points[0]
    length_by_size = {"log_size": "log_lengthscale"}
    for term in terms.kernel_terms:
        if term.can_lead:
            length_by_size[f"log_{term.prefix}scale"] = f"log_{term.prefix}lengthscale"
    sizes = [size for size in length_by_size if size in first]

    def led_by(leader: str) -> Start:
        """This term has a size of 1. The others keep their long lengths, and are held small."""
        still: SiteValues = {}
        for size in sizes:
            if size != leader:
                # Two standard deviations of its prior below the centre.
                still[size] = first[size] - 2 * LOG_SPREAD
                length = length_by_size[size]
                still |= {length: first[length]} if length in first else {}
        changes = still | {leader: 0 * first[leader]}
        if leader == "log_size" and terms.rank < terms.num_tasks:
            # An even W of low rank has some tasks opposed, and no shared term is left to offset it.
            changes["W_unit"] = _with_alike_tasks(first["W_unit"])
        widths = start.widths | dict.fromkeys(still, _STILL)
        return Start([point | changes for point in start.points], widths)

    return list(map(led_by, sizes))
