"""Fig. 5 of Cutajar et al.: test error and log loss against the time spent on hyperparameters."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from tqdm import tqdm

from mthol import preconditioners, solvers
from mthol.arrays import Floats, SiteValues
from mthol.datasets import Dataset, load_uci
from mthol.datasets.registry import UCI_CLASSIFICATION
from mthol.estimators import settings
from mthol.experiments.store import Store, chosen_names
from mthol.gp.distribution.marginal import fix_solver
from mthol.gp.model.fitted.posterior import GPPosterior
from mthol.gp.model.preset import ColumnRoles, GPPreset
from mthol.gp.model.problem import GPProblem
from mthol.gp.model.search.objective import hyperparameters_at, search_model
from mthol.gp.model.search.start import central_start, nominal_covariance
from mthol.gp.model.training import held_out_log_density
from mthol.gp.solvers.base import Solver
from mthol.inference.numerics import numerics
from mthol.inference.search import Search, SearchModel, Start, SteppedSearch
from mthol.likelihoods import Bernoulli, Gaussian
from mthol.plots.canvas import BLUE, GREEN, ORANGE, PURPLE, RED, new_figure
from mthol.rows import Rows
from mthol.tables.files.writing import csv_text, markdown_table, write_text

SETS = ("PowerPlant", "Protein", "Spam", "EEG")
_STYLES = {
    "Cholesky": ("black", "o"),
    "CG": (ORANGE, "s"),
    "PCG": (BLUE, "D"),
    "VAR": (GREEN, "^"),
    "FITC": (RED, "v"),
    "PITC": (PURPLE, "x"),
}
# The shares of a search's time at which its best point is scored.
_STOPS = np.geomspace(1 / 16, 1, 5)


def _solver(method: str, seed: int) -> Solver:
    if method in ("CG", "PCG"):
        kind = preconditioners.Identity if method == "CG" else preconditioners.PivotedCholesky
        return solvers.PCG(seed, preconditioner=kind(), num_probes=4)
    return solvers.Cholesky() if method == "Cholesky" else getattr(solvers, method)(seed)


def _split(table: Dataset, n: int, seed: int) -> tuple[Rows, Rows]:
    """Up to ``n`` training rows; and test rows, as many as the root of all."""
    X, y = table.X.to_numpy(), table.y.to_numpy(float)
    order = np.random.default_rng(seed).permutation(len(y))
    test, train = np.split(order, [round(len(y) ** 0.5)])
    # A few spikes in EEG would otherwise set the scale of every input.
    X = X.clip(*np.quantile(X[train], [0.001, 0.999], axis=0))
    y = 1.0 * (y > 0) if table.y.nunique() == 2 else y / y[train].std()
    rows = Rows.of(X, np.zeros(len(y), np.intp), y)
    return rows.take(train[:n]), rows.take(test)


def _points_in_time(
    model: SearchModel, start: Start, search: Search, stops: Floats
) -> list[SiteValues]:
    """The search's best point at each of these seconds. A first run takes the compiling."""
    SteppedSearch(model, start, search, "compile").advance()
    began = time.perf_counter()
    run = SteppedSearch(model, start, search, "timed")
    points = [run.position] * len(stops)
    while not run.has_ended and time.perf_counter() - began < stops[-1]:
        run.advance()
        first_stop_ahead = np.searchsorted(stops, time.perf_counter() - began)
        points[first_stop_ahead:] = [run.position] * (len(stops) - first_stop_ahead)
    return points


def _scores(problem: GPProblem, posterior: GPPosterior, test: Rows) -> list[float]:
    """The error rate or the RMSE, and the log loss."""
    densities = held_out_log_density(problem, posterior, test)
    error = np.mean(densities < np.log(0.5))
    if problem.likelihood.has_noise:
        _, latent = posterior.latent(problem.with_model_inputs(test), 1, spread=False)
        error = np.sqrt(np.mean((problem.latent(latent.mean, test.task) - test.y) ** 2))
    return [float(error), float(-densities.mean())]


def curve(table: Dataset, method: str, n: int, seconds: float, seed: int) -> list[list[float]]:
    """The seconds, error and log loss at a few moments of one search, with compiling left out."""
    train, test = _split(table, n, seed)
    family = Bernoulli() if table.y.nunique() == 2 else Gaussian()
    problem = GPProblem.learn(train, 1, True, "shared", family)
    columns = ColumnRoles([str(name) for name in table.X.columns])
    is_iterative = method in ("CG", "PCG")
    with numerics(n):
        data = problem.data()
        terms = GPPreset.resolve(problem, columns, "rbf").terms(problem, columns)
        nominal = nominal_covariance(data, terms)
        solver = _solver(method, seed).resolve(nominal)
        if not is_iterative:
            solver = fix_solver(solver, nominal)
        search = Search(settings.optimizer("adagrad" if is_iterative else "lbfgs"))
        stops = seconds * _STOPS
        model = search_model(data, terms, solver)
        start = central_start(data, terms)
        predictor = solvers.Cholesky() if is_iterative else solver
        lines = []
        for stop, point in zip(stops, _points_in_time(model, start, search, stops), strict=True):
            draws = {name: x[None] for name, x in hyperparameters_at(data, terms, point).items()}
            posterior = GPPosterior(data, terms, predictor, draws, problem.units.new_mean_spread)
            lines.append([float(stop), *_scores(problem, posterior, test)])
    return lines


def draw(results: pd.DataFrame) -> Figure:
    sets = results.set.unique()
    figure = new_figure(max(7, 2.5 * len(sets)), 4.8)
    panels = figure.subplots(2, len(sets), sharex=True, squeeze=False)
    for column, name in zip(panels.T, sets, strict=True):
        means = results[results.set == name].groupby(["method", "seconds"], sort=False)
        means = means[["error", "log_loss"]].mean()
        for method in results.method.unique():
            color, marker = _STYLES[method]
            for ax, (_, values) in zip(column, means.loc[method].items(), strict=True):
                ax.semilogx(values, color=color, marker=marker, ms=4, label=method)
        error_ax, loss_ax = column
        error_ax.set(title=name, ylabel="error rate" if name in UCI_CLASSIFICATION else "RMSE / sd")
        loss_ax.set(xlabel="seconds", ylabel="negative log likelihood")
        stops = results.seconds.unique()
        loss_ax.set_xticks(stops, [f"{stop:.2g}" for stop in stops])
        loss_ax.xaxis.set_minor_locator(NullLocator())
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=6)
    return figure


def reproduce(folder: Path, quick: bool, splits: int | None, only: Sequence[str]) -> str:
    """Run or resume the searches, write the files, and return a table."""
    n, seconds, sets = (200, 0.5, SETS[:1]) if quick else (2500, 12.0, SETS)
    seeds = range(splits or (1 if quick else 2))
    runs = list(product(sets, chosen_names(_STYLES, only), seeds))
    store = Store(folder / "curves")
    records = []
    for name, method, seed in tqdm(runs, "Training"):
        compute = partial(curve, load_uci(name), method, n, seconds, seed)
        points = store.get(f"{name} {method} {seed}", (n, seconds), compute)
        records += [(name, method, seed, *point) for point in points]
    results = pd.DataFrame(
        records, columns=["set", "method", "split", "seconds", "error", "log_loss"]
    )
    write_text(folder / "curves.csv", csv_text(results))
    draw(results).savefig(folder / "training.png")
    last = (
        results[results.seconds == results.seconds.max()]
        .groupby(["method", "set"], sort=False)
        .mean()
    )
    cells = last.error.map("{:.3f}".format) + last.log_loss.map(", {:.3f}".format)
    text = (
        f"Error and negative log likelihood after {seconds:g} s on {n:,} rows.\n\n"
        + markdown_table(cells.unstack().reindex(results.method.unique(), columns=sets))
    )
    write_text(folder / "table.md", text)
    return text
