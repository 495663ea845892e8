"""One value and gradient on four real cases: its error, and its time beside GPyTorch's."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import gp_cases
import numpy as np
from process import run_cold


def compiled(case, solver):
    """The value and gradient as a function of a key, and the arguments that follow the key."""
    import jax

    import mthol

    def value(parameters, key):
        kernel, noise = (
            mthol.kernels.RBF(jax.numpy.exp(parameters[0])),
            jax.numpy.exp(parameters[2]),
        )
        gp = mthol.MultiTaskGP(kernel, case.X, case.task, parameters[1], noise, solver=solver(key))
        return (found := gp.estimate(case.y)).value, found

    parameters = np.log(case.lengthscale), case.B, np.log(case.noise)
    program = (
        jax.jit(jax.value_and_grad(value, has_aux=True))
        .lower(parameters, jax.random.key(0))
        .compile()
    )
    return lambda seed: jax.device_get(program(parameters, jax.random.key(seed)))


def timed(function, *args):
    begin = time.perf_counter()
    return function(*args), time.perf_counter() - begin


def ours(path, grid, repeats):
    import jax

    import mthol

    jax.config.update("jax_enable_x64", True)
    case = gp_cases.Case(**np.load(path))
    run = compiled(case, mthol.solvers.Auto if grid else mthol.solvers.PCG)
    results, times = zip(*(timed(run, seed) for seed in range(repeats)), strict=True)
    square, product = jax.numpy.ones((2000, 2000)), jax.jit(jax.numpy.matmul)
    best = min(timed(lambda: product(square, square).block_until_ready())[1] for _ in range(4))
    return {
        "times": times,
        "values": [float(found.value) for (_, found), _ in results],
        "errors": [float(found.standard_error) for (_, found), _ in results],
        "iterations": [int(found.iterations) for (_, found), _ in results],
        "gradients": [[block.ravel().tolist() for block in blocks] for _, blocks in results],
        "rate": 2 * 2000**3 / best,
    }


def useful_flops(case, iterations):
    """Operations in the main matrix products and factorisations; exponentials are not counted."""
    from mthol.gp.preconditioners.pivoted import choose_ranks

    (n, p), m, columns = case.X.shape, len(case.B), 16
    points = len(np.unique(case.X, axis=0))
    points, width = (points, m) if points < n / 2 else (n, 1)
    if not iterations:
        return (4 / 3 + 2 + 2) * points**3
    r, q = choose_ranks(points, points * width, m, 2e9 / 8, None, None)
    products = 2 * points**2 * (2.5 * p + columns * width * (iterations + 1 + (width > 1)))
    per_task = m * r**3 * (4 * q + 5.3 * (q < m))
    return products + (8 + 4 * width) * points * r**2 + 4 / 3 * (q * r) ** 3 + per_task


def compare(name, folder, peer, repeats):
    case, path = gp_cases.load(name), str(folder / f"{name}.npz")
    np.savez(path, **case._asdict())
    value, gradient = gp_cases.exact(case)
    found = run_cold("gp_likelihood", "ours", path, name == "grid", repeats)
    seconds, gaps = np.median(found["times"]), np.array(found["values"]) - value
    misses = np.array(
        [
            [np.linalg.norm(a - b.ravel()) for a, b in zip(g, gradient, strict=True)]
            for g in found["gradients"]
        ]
    )
    sizes = np.array([np.linalg.norm(block) for block in gradient])
    whole = np.linalg.norm(misses, axis=1).max() / np.linalg.norm(sizes)
    share = useful_flops(case, np.median(found["iterations"])) / seconds / found["rate"]
    print(
        f"{name}: {len(case.y)} rows, exact {value:.2f}\n"
        f"  mthol {seconds:.2f} s, {share:.0%} of {found['rate'] / 1e9:.0f} GFLOP/s\n"
        f"  nats off {gaps.round(2)}, standard errors {np.round(found['errors'], 2)}, "
        f"worst a row {abs(gaps).max() / len(case.y):.1e}\n"
        f"  gradient off by at most {whole:.2%}, "
        f"and any block by {(misses / sizes).max():.2%}; iterations {found['iterations']}"
    )
    for tightened in (False,) if name == "grid" else (False, True):
        theirs = run_cold("gpytorch_models", "value_and_gradient", path, tightened, 3, python=peer)
        slower, off = np.median(theirs["times"]), np.round(theirs["values"] - value)
        print(
            f"  GPyTorch {'tightened' if tightened else 'default'} {slower:.2f} s, "
            f"ratio {slower / seconds:.1f}; nats off {off}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="a Python that has torch and gpytorch")
    parser.add_argument("--cases", nargs="+", choices=gp_cases.NAMES, default=gp_cases.NAMES)
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        for name in args.cases:
            compare(name, Path(folder), args.peer, 5)
