"""Where a fit of the GP begins."""

import jax
import numpy as np
from numpyro import handlers

from mthol.arrays import Floats
from mthol.gp.covariance import Covariance
from mthol.gp.model import GPRows, covariance_of, terms_and_noise
from mthol.gp.prior import LOG_SPREAD, SCALES, SPREADS, GPPrior, hyperparameters
from mthol.gp.terms import Term
from mthol.inference.mode import Sites
from mthol.inference.search import Start
from mthol.inference.static import Arguments
from mthol.programs import program

Widths = dict[str, Floats | float]
SHORTER = 3.0
# The width of a site that is not to move.
_STILL = 1e-9


def _even_matrix(d: int, m: int) -> Floats:
    """A matrix with equal singular values and a mean square of 1: unrelated tasks, if it can be."""
    if d > m:
        return d**0.5 * np.eye(d, m)
    return m**0.5 * np.linalg.qr(np.random.default_rng(0).normal(size=(m, d)))[0].T


def _alike(W: Floats) -> Floats:
    """An even matrix of the same shape, whose first row has one value for all the tasks."""
    d, m = W.shape
    return m**0.5 * np.linalg.qr(np.column_stack([np.ones(m), W[: d - 1].T]))[0].T


def _freedom(data: GPRows) -> float:
    """A function's scales are informed by its degrees of freedom, far fewer than its rows."""
    rows = len(data.y) if data.weight is None else data.weight.sum()
    return float(rows**0.5 * (3 if data.likelihood.has_noise else 1))


def _positive_sites(data: GPRows, prior: GPPrior) -> tuple[Sites, Widths]:
    centers, freedom = dict(prior.held or {}), _freedom(data)
    point: Sites = {}
    widths: Widths = {}
    for name, own in prior.positives().items():
        if name in centers:
            continue
        centers[name] = own.center * (1.0 if own.follows is None else centers[own.follows])
        point[site := f"log_{name}"] = np.log(centers[name]).ravel()
        spread = own.within if (size := len(point[site])) > 1 else np.hypot(own.between, own.within)
        # The terms of a sum share the data, and most end up hardly known.
        seen = (
            freedom
            / (1 + prior.num_tasks * (name == "shared_scale"))
            / (1 + len(prior.parts or ()))
        )
        widths[site] = (
            (spread or own.between) ** -2
            + 2 * seen / size ** (0.5 if np.ndim(own.center) < 2 else 1)
        ) ** -0.5
    return point, widths


def starting_points(data: GPRows, prior: GPPrior) -> Start:
    """The priors' centres; and shorter lengthscales, while the rows are dense enough for them.

    From a long lengthscale, a quickly varying function looks like noise, which is a local mode.
    """
    m, d, held, freedom = prior.num_tasks, prior.rank, prior.held or {}, _freedom(data)
    counts, (point, widths) = np.bincount(data.task, data.weight, m), _positive_sites(data, prior)
    if d and "W" not in held:
        point["W_unit"] = _even_matrix(d, m)
        widths["W_unit"] = (2 + freedom / min(d, m)) ** -0.5 * min(1, d / m) ** -0.25
        if "scale" not in held:
            point["log_size"], widths["log_size"] = np.log(SCALES["scale"]), (1 + freedom) ** -0.5
    for name, value in data.likelihood.start().items():
        point[name], widths[name] = value, (1 + counts.sum() / 20) ** -0.5
    if data.likelihood.has_noise and "noise" not in held:
        point["log_noise"] = np.full(m, np.log(SCALES["noise"]))
        widths["log_noise"] = (prior.noise_spread**-2 + counts) ** -0.5
        if prior.common_noise or "noise_spread" in prior.learned:
            point["log_noise"] = point["log_noise"][:1]
            widths["log_noise"] = counts.sum() ** -0.5
    if "noise_spread" in prior.learned:
        point["noise_offsets"] = np.zeros(m)
        widths["noise_offsets"] = (1 + SPREADS["noise_spread"] ** 2 * counts) ** -0.5
    for name in prior.learned:
        point[f"log_{name}"], widths[f"log_{name}"] = np.log([SPREADS[name]]), m**-0.5
    if not prior.integrate_means:
        widths["mean"] = np.asarray(data.each(np.asarray(prior.mean_scale**-2.0 + 4) ** -0.5))
        point["mean"] = np.zeros((m, *data.likelihood.shape))

    lengths = [name for name in point if name.endswith("lengthscale") and "line" not in name]
    inputs = max(1, min(data.X.shape[1], 100))
    levels = int(np.log(counts.sum()) / (inputs * np.log(SHORTER)) + 0.5) if lengths else 0
    shorter = [
        {name: point[name] - k * np.log(SHORTER) for name in lengths}
        for k in range(min(levels, 5) + 1)
    ]
    return Start([point | change for change in shorter], widths)


def leading_starts(start: Start) -> list[Start]:
    """One for each curved term of a sum, in which the others stay small and smooth.

    Any of them can take up a wiggle, and each choice is a local mode.
    """
    terms = {"log_size": "log_lengthscale"} | {
        f"log_{name}.scale": f"log_{name}.lengthscale" for name in ("curve", "shared", "own")
    }
    first = start.points[0]
    present = {size: length for size, length in terms.items() if size in first}
    if len(present) < 2:
        return [start]

    def led(leader: str) -> Start:
        small = {size: first[size] - 2 * LOG_SPREAD for size in present if size != leader}
        kept = small | {
            present[size]: first[present[size]] for size in small if present[size] in first
        }
        points = [point | kept | {leader: 0 * first[leader]} for point in start.points]
        if leader == "log_size" and len(W := first["W_unit"]) < W.shape[1]:
            # A W of low rank starts with some tasks opposed, and the shared curve cannot help here.
            points = [point | {"W_unit": _alike(W)} for point in points]
        return Start(points, start.widths | dict.fromkeys(kept, _STILL))

    return list(map(led, present))


@program()
def _sites(arguments: Arguments, latent: Sites) -> dict[str, jax.Array]:
    return handlers.substitute(hyperparameters, latent)(*arguments.unpack())


def sites_at(data: GPRows, prior: GPPrior, latent: Sites) -> Sites:
    """The hyperparameters at these values of the sample sites."""
    return jax.device_get(_sites(Arguments.of((prior, data.likelihood)), latent))


@program()
def _terms(arguments: Arguments, latent: Sites) -> tuple[tuple[Term, ...], jax.Array]:
    return terms_and_noise(arguments.unpack()[0], _sites(arguments, latent))


def covariance_at(data: GPRows, prior: GPPrior, latent: Sites) -> Covariance:
    """At these values of the sample sites."""
    terms, noise = _terms(Arguments.of((prior, data.likelihood)), latent)
    return covariance_of(data, terms, np.asarray(noise))


def nominal_covariance(data: GPRows, prior: GPPrior) -> Covariance:
    """The one where a search starts, to choose a solver by."""
    return covariance_at(data, prior, starting_points(data, prior).points[0])
