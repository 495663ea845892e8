"""Where a fit of the GP begins."""

import numpy as np

from mthol.arrays import Floats
from mthol.gp.model import SCALES, SPREADS, GPPrior, GPRows, kernel_values, spread_within
from mthol.inference.search import Start

_SHORTER = 3.0


def _even_matrix(d: int, m: int) -> Floats:
    """A matrix with equal singular values and a mean square of 1: unrelated tasks, if it can be."""
    if d > m:
        return d**0.5 * np.eye(d, m)
    return m**0.5 * np.linalg.qr(np.random.default_rng(0).normal(size=(m, d)))[0].T


def starting_points(data: GPRows, prior: GPPrior) -> Start:
    """The priors' centres; and shorter lengthscales, while the rows are dense enough for them.

    From a long lengthscale, a quickly varying function looks like noise, which is a local mode.
    """
    m, d, kernel = prior.num_tasks, prior.rank, kernel_values(prior.kernel)
    counts = np.bincount(data.task, data.weight, m)
    # The data inform a function's scales through its degrees of freedom, far fewer than its rows.
    freedom = 3 * counts.sum() ** 0.5 / (1 if data.likelihood.has_noise else 3)
    point: dict[str, Floats] = {
        f"log_{name}": np.log(value).ravel() for name, value in kernel.items()
    }
    widths: dict[str, Floats | float] = {
        name: (spread_within(max(1, len(x))) ** -2 + 2 * freedom / max(1, len(x)) ** 0.5) ** -0.5
        for name, x in point.items()
    }
    scalars = {"log_shared_scale": "shared_scale"} | ({"log_size": "scale"} if d else {})
    for site, name in (scalars | ({"log_own_scale": "own_scale"} if 0 < d < m else {})).items():
        point[site], widths[site] = (
            np.log(SCALES[name]),
            (1 + freedom / (1 + m * (name == "shared_scale"))) ** -0.5,
        )
    if d:
        point["W_unit"], widths["W_unit"] = (
            _even_matrix(d, m),
            (2 + freedom / min(d, m)) ** -0.5 * min(1, d / m) ** -0.25,
        )
    for name, value in data.likelihood.start().items():
        point[name], widths[name] = value, (1 + counts.sum() / 20) ** -0.5
    if data.likelihood.has_noise:
        point["log_noise"] = np.full(m, np.log(SCALES["noise"]))
        widths["log_noise"] = (prior.noise_spread**-2 + counts) ** -0.5
    for name in prior.learned:
        point[f"log_{name}"], widths[f"log_{name}"] = np.log(SPREADS[name]), m**-0.5
    if not prior.integrate_means:
        widths["mean"] = np.asarray(data.each((prior.mean_scale**-2.0 + 4) ** -0.5))
        point["mean"] = np.zeros((m, *data.likelihood.shape))

    lengths = [name for name in point if name.startswith("log_lengthscale")][:1]
    inputs = max(1, min(data.X.shape[1], 100))
    levels = int(np.log(counts.sum()) / (inputs * np.log(_SHORTER)) + 0.5) if lengths else 0
    shorter = [
        {name: point[name] - k * np.log(_SHORTER) for name in lengths}
        for k in range(min(levels, 5) + 1)
    ]
    return Start([point | change for change in shorter], widths)
