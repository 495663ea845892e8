"""MAP: the cost of a step, and a million rows."""

import timeit

import numpy as np
from process import run_cold


def simulated(rows, tasks):
    rng = np.random.default_rng(0)
    coef = rng.normal(size=20) + 0.3 * rng.normal(size=(tasks, 20))
    table = rng.normal(size=(rows, 21))
    task = table[:, 0] = np.arange(rows) % tasks
    return (
        table,
        task,
        np.einsum("np,np->n", table[:, 1:], coef[task]) + rng.normal(size=rows),
        coef,
    )


def steps():
    import jax
    from numpyro.infer.util import log_density

    from mthol.models import GaussianStatistics, linear_model

    jax.config.update("jax_enable_x64", True)
    grad = jax.jit(jax.grad(lambda v, data: log_density(linear_model, (data, 100), {}, v)[0]))
    timers = {}
    for rows in (10_000, 1_000_000):
        table, task, y, coef = simulated(rows, 100)
        data = GaussianStatistics.from_rows(table[:, 1:], task, y, 100)
        sites = {"mu": coef[0], "W": coef.T, "intercept": coef[:, 0], "grand_intercept": 0.0}
        args = jax.device_put((sites, data))
        timers[rows] = timeit.Timer(lambda args=args: jax.block_until_ready(grad(*args)))
    times = [[timer.timeit(100) * 10 for timer in timers.values()] for _ in range(30)]
    return {"ms": np.median(times, axis=0).tolist()}


def million():
    import mthol

    table, _, y, coef = simulated(1_000_000, 1000)
    model = mthol.MultiTaskRegressor(0).fit(table, y)
    return {"converged": model.converged_, "rmse": np.sqrt(np.mean((model.coef_ - coef) ** 2))}


if __name__ == "__main__":
    a, b = run_cold("map_speed", "steps")["ms"]
    print(f"One gradient: {a:.3f} ms at 10,000 rows, {b:.3f} ms at 1,000,000; ratio {b / a:.2f}")
    print(f"A million rows, 20 inputs, 1,000 tasks: {run_cold('map_speed', 'million')}")
