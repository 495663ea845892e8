"""One value and gradient of the GP's likelihood: its error, its time and its memory."""

import jax
import numpy as np
from scipy.spatial.distance import cdist

import mthol
from benchmarks.cases import gp_problems
from benchmarks.cases.gp_problems import Case, compiled, exact, standardized
from benchmarks.harness.processes import (
    in_new_process,
    in_peer,
    no_figures,
    saved_arrays,
    wall_timed,
)
from benchmarks.harness.table import Column, extremes, memory_column, seconds_column, table
from benchmarks.internals import preconditioner_ranks


def matrix_product_rate():
    """This machine's floating-point operations a second."""
    square = jax.numpy.ones((2000, 2000))
    product = jax.jit(jax.numpy.matmul)
    times = [wall_timed(lambda: product(square, square).block_until_ready())[1] for _ in range(4)]
    return 2 * 2000**3 / min(times)


def evaluate_saved_case(path, solver, keys):
    jax.config.update("jax_enable_x64", True)
    evaluate = compiled(Case(**np.load(path)), getattr(mthol.solvers, solver))
    results, times = zip(*(wall_timed(evaluate, seed) for seed in range(keys)), strict=True)
    estimates, gradients = zip(*results, strict=True)
    return {
        "times": times,
        "values": [estimate.value for estimate in estimates],
        "standard_errors": [estimate.standard_error for estimate in estimates],
        "iterations": [estimate.iterations for estimate in estimates],
        "gradients": gradients,
        "rate": matrix_product_rate(),
    }


def useful_flops(case, iterations):
    """Operations in the main matrix products and factorisations; exponentials are not counted."""
    n, p = case.X.shape
    m = len(case.B)
    columns = 16
    points = len(np.unique(case.X, axis=0))
    points, width = (points, m) if points < n / 2 else (n, 1)
    if not iterations:
        return (4 / 3 + 2 + 2) * points**3
    r, q = preconditioner_ranks(points, points * width, m)
    products = 2 * points**2 * (2.5 * p + columns * width * (iterations + 1 + (width > 1)))
    per_task = m * r**3 * (4 * q + 5.3 * (q < m))
    return products + (8 + 4 * width) * points * r**2 + 4 / 3 * (q * r) ** 3 + per_task


def gradient_errors(gradient, expected):
    """The relative error of the whole gradient, and the largest of any one block."""
    blocks = zip(gradient, expected, strict=True)
    misses = np.array([np.linalg.norm(np.subtract(ours, truth)) for ours, truth in blocks])
    sizes = np.array([np.linalg.norm(block) for block in expected])
    return np.linalg.norm(misses) / np.linalg.norm(sizes), (misses / sizes).max()


def nats_off(values, exact_value):
    return np.abs(np.subtract(values, exact_value)).max()


@table(
    "case",
    Column("rows"),
    Column("seconds", ".2f"),
    Column("times as fast as GPyTorch", ".1f", bold_below=1),
    Column("as tightened", ".1f", bold_below=1),
    Column("nats off at worst", ".1f"),
    Column("GPyTorch"),
    Column("tightened"),
    Column("reported standard errors", ".1f"),
    Column("gradient off at worst", ".1%"),
    Column("any one block", ".1%"),
    Column("share of the matrix-product rate", ".0%"),
    Column("that rate, GFLOP/s"),
    peers=["gpytorch"],
)
def gp_likelihood(settings):
    """One value and gradient on four real cases: its error, and its time beside GPyTorch's."""
    for name in settings.cases(settings.pick(gp_problems.NAMES, quick=["gaps"])):
        case = gp_problems.load(name).head(settings.pick(None, quick=200))
        value, gradient = exact(case)
        is_grid = name == "grid"
        with saved_arrays(**case._asdict()) as path:
            ours = in_new_process(evaluate_saved_case, path, "Auto" if is_grid else "PCG", 5)
            peer_call = settings.gpytorch, "gpytorch_models.value_and_gradient", path
            default = in_peer(*peer_call, False, 3)
            tightened = no_figures() if is_grid else in_peer(*peer_call, True, 3)
        seconds = np.median(ours["times"])
        errors = [gradient_errors(blocks, gradient) for blocks in ours["gradients"]]
        yield (
            f"`{name}`",
            len(case.y),
            seconds,
            np.median(default["times"]) / seconds,
            np.median(tightened["times"]) / seconds,
            nats_off(ours["values"], value),
            nats_off(default["values"], value),
            nats_off(tightened["values"], value),
            extremes(ours["standard_errors"]),
            *np.max(errors, axis=0),
            useful_flops(case, np.median(ours["iterations"])) / seconds / ours["rate"],
            ours["rate"] / 1e9,
        )


def least_seconds(case, make_solver):
    with jax.enable_x64(True):
        evaluate = compiled(case, make_solver)
        return min(wall_timed(evaluate, seed)[1] for seed in range(3))


# The label, the rows at each input, and the numbers of inputs.
CROSSOVER = {
    "power": ("distinct rows", 1, [1000, 2000, 3000]),
    "grid": ("a full grid", 7, [1000, 2000]),
}


@table("data", Column("inputs"), Column("exact time over PCG's", ".1f"))
def gp_crossover(settings):
    """The time of an exact value and gradient over that of PCG, as the problem grows."""
    for name in settings.cases(CROSSOVER):
        label, width, sizes = CROSSOVER[name]
        whole = gp_problems.load(name)
        for inputs in settings.pick(sizes, quick=[100]):
            case = whole.head(inputs * width)
            exact_seconds = least_seconds(case, lambda _: None)
            yield label, inputs, exact_seconds / least_seconds(case, mthol.solvers.PCG)


def evaluate_once(case, **options):
    jax.config.update("jax_enable_x64", True)
    evaluate = compiled(case, lambda key: mthol.solvers.PCG(key, **options))
    (estimate, gradient), seconds = wall_timed(evaluate, 0)
    return estimate._asdict() | {"rows": len(case.y), "seconds": seconds, "gradient": gradient}


def evaluate_protein(rows):
    data = mthol.datasets.load_uci("Protein")
    data = data.take(np.random.default_rng(0).permutation(len(data.y))[:rows])
    parameters = np.full(9, 1.0), np.eye(1), np.array([0.4])
    return evaluate_once(Case(standardized(data.X), data.task, standardized(data.y), *parameters))


def sensors(points, tasks):
    """A draw from the GP on shared inputs, with five factors among the tasks and 20% missing."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (points, 3))
    factors = rng.normal(size=(tasks, 5))
    B = factors @ factors.T / 8 + np.diag(rng.uniform(0.2, 0.5, tasks))
    noise = rng.uniform(0.05, 0.15, tasks)
    root = np.linalg.cholesky(np.exp(-cdist(X, X, "sqeuclidean") / 2) + 1e-8 * np.eye(points))
    Y = root @ rng.normal(size=(points, tasks)) @ np.linalg.cholesky(B).T
    row, task = np.divmod(np.sort(rng.permutation(Y.size)[: Y.size * 4 // 5]), tasks)
    return Case(X[row], task, rng.normal(Y[row, task], noise[task] ** 0.5), np.ones(3), B, noise)


def evaluate_sensors(points, tasks):
    return evaluate_once(sensors(points, tasks), tolerance=1e-3)


@table(
    "data",
    Column("rows"),
    seconds_column(),
    memory_column("GB"),
    Column("standard error, nats a row", ".1g"),
    Column("iterations"),
)
def gp_scale(settings):
    """One value and gradient by PCG, on up to all of Protein and on a million simulated rows."""

    def figures(run):
        error = run["standard_error"] / run["rows"]
        return run["rows"], run["seconds"], run["peak_gb"], error, run["iterations"]

    for rows in settings.pick([4573, 11_432, 22_865, 45_730], quick=[100]):
        yield "Protein, at lengthscale 1", *figures(in_new_process(evaluate_protein, rows))
    points, tasks = settings.pick((5000, 250), quick=(25, 5))
    label = f"simulated: {points:,} inputs, {tasks} tasks, 20% missing"
    yield label, *figures(in_new_process(evaluate_sensors, points, tasks))


@table(
    Column("rows"),
    Column("nats from the exact value", ".1f"),
    Column("standard error", ".1f"),
    Column("from the exact gradient", ".1%"),
)
def gp_scale_error(settings):
    """The code of `gp_scale`'s million rows, on few enough to have an exact answer."""
    shape = settings.pick((200, 50), quick=(25, 5))
    run = in_new_process(evaluate_sensors, *shape)
    value, gradient = exact(sensors(*shape))
    whole_error, _ = gradient_errors(run["gradient"], gradient)
    yield run["rows"], nats_off(run["value"], value), run["standard_error"], whole_error
