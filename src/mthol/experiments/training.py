"""Fig. 5 of Cutajar et al.: test error and log loss against the time spent on hyperparameters."""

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
from mthol.datasets import Dataset, load_uci
from mthol.estimators import settings
from mthol.experiments.store import Store, chosen_names
from mthol.gp.choices import starting_kernel
from mthol.gp.distribution import fix_solver
from mthol.gp.fitting import held_out_log_density
from mthol.gp.posterior import FittedGP
from mthol.gp.problem import GPProblem
from mthol.gp.search import find_gp_mode
from mthol.gp.solvers.base import Solver
from mthol.gp.start import nominal_covariance, sites_at, starting_points
from mthol.inference.numerics import numerics
from mthol.inference.search import Search
from mthol.likelihoods import Bernoulli, Gaussian
from mthol.plots.canvas import BLUE, GREEN, ORANGE, PURPLE, RED, new_figure
from mthol.tables.files.writing import csv_text, markdown_table, write_text
from mthol.tables.schema import Rows

SETS = ("PowerPlant", "Protein", "Spam", "EEG")
_STYLES = {
    "Cholesky": ("black", "o"),
    "CG": (ORANGE, "s"),
    "PCG": (BLUE, "D"),
    "VAR": (GREEN, "^"),
    "FITC": (RED, "v"),
    "PITC": (PURPLE, "x"),
}
_STOPS = np.geomspace(1 / 16, 1, 5)


def _solver(method: str, seed: int) -> Solver:
    if method in ("CG", "PCG"):
        kind = preconditioners.Identity if method == "CG" else preconditioners.PivotedCholesky
        return solvers.PCG(seed, preconditioner=kind(), num_probes=4)
    return solvers.Cholesky() if method == "Cholesky" else getattr(solvers, method)(seed)


def curve(table: Dataset, method: str, n: int, seconds: float, seed: int) -> list[list[float]]:
    """The seconds, error and log loss at a few moments of one search, with compiling left out."""
    X, y, binary = table.X.to_numpy(), table.y.to_numpy(float), table.y.nunique() == 2
    order, held = np.random.default_rng(seed).permutation(len(y)), round(len(y) ** 0.5)
    # A few spikes in EEG would otherwise set the scale of every input.
    X = X.clip(*np.quantile(X[order[held:]], [0.001, 0.999], axis=0))
    y = 1.0 * (y > 0) if binary else y / y[order[held:]].std()
    rows = Rows(X, np.zeros(len(y), np.intp), y, np.ones(len(y)), None, np.arange(len(y)))
    train, test = rows.take(order[held:][:n]), rows.take(order[:held])
    problem = GPProblem.learn(train, 1, True, "shared", Bernoulli() if binary else Gaussian())
    with numerics(n):
        data, prior = problem.data(), problem.prior(starting_kernel("rbf", problem.inputs(train.X)))
        nominal, iterative = nominal_covariance(data, prior), method in ("CG", "PCG")
        solver = _solver(method, seed).resolve(nominal)
        solver = solver if iterative else fix_solver(solver, nominal)
        start = starting_points(data, prior)
        start = start._replace(points=start.points[:1])
        search = Search(
            settings.optimizer("adagrad" if iterative else "lbfgs"), max_seconds=seconds
        )
        find_gp_mode(data, prior, solver, start, search._replace(max_steps=2))
        found, out = find_gp_mode(data, prior, solver, start, search), []
        for stop in seconds * _STOPS:
            step = max(0, np.searchsorted(found.seconds, stop, "right") - 1)
            sites = sites_at(data, prior, {k: x[step] for k, x in found.route.items()})
            draws = {name: x[None] for name, x in sites.items()}
            exact = solvers.Cholesky() if iterative else solver
            posterior = FittedGP(data, prior, exact, draws, problem.new_mean_scale)
            density = held_out_log_density(problem, posterior, test)
            error = np.mean(density < np.log(0.5))
            if not binary:
                latent = posterior.latent(
                    problem.inputs(test.X), test.task, np.zeros(1, int), False
                )
                error = np.sqrt(np.mean((problem.latent(latent.mean, test.task) - test.y) ** 2))
            out.append([float(stop), float(error), float(-density.mean())])
    return out


def draw(found: pd.DataFrame) -> Figure:
    sets = found.set.unique()
    figure = new_figure(max(7, 2.5 * len(sets)), 4.8)
    panels = figure.subplots(2, len(sets), sharex=True, squeeze=False)
    for column, name in zip(panels.T, sets, strict=True):
        means = found[found.set == name].groupby(["method", "seconds"], sort=False)
        means = means[["error", "log_loss"]].mean()
        for method in found.method.unique():
            color, marker = _STYLES[method]
            for ax, (_, values) in zip(column, means.loc[method].items(), strict=True):
                ax.semilogx(values, color=color, marker=marker, ms=4, label=method)
        column[0].set(title=name, ylabel="error rate" if name in SETS[2:] else "RMSE / sd")
        column[1].set(xlabel="seconds", ylabel="negative log likelihood")
        column[1].set_xticks(stops := found.seconds.unique(), [f"{s:.2g}" for s in stops])
        column[1].xaxis.set_minor_locator(NullLocator())
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=6)
    return figure


def reproduce(folder: Path, quick: bool, splits: int | None, only: Sequence[str]) -> str:
    """Run or resume the searches, write the files, and return a table."""
    n, seconds, sets = (200, 0.5, SETS[:1]) if quick else (2500, 12.0, SETS)
    runs = list(product(sets, chosen_names(_STYLES, only), range(splits or (1 if quick else 2))))
    records, store = [], Store(folder / "curves")
    for name, method, seed in tqdm(runs, "Training"):
        compute = partial(curve, load_uci(name), method, n, seconds, seed)
        points = store.get(f"{name} {method} {seed}", (n, seconds), compute)
        records += [(name, method, seed, *point) for point in points]
    found = pd.DataFrame(
        records, columns=["set", "method", "split", "seconds", "error", "log_loss"]
    )
    write_text(folder / "curves.csv", csv_text(found))
    draw(found).savefig(folder / "training.png")
    last = found[found.seconds == found.seconds.max()].groupby(["method", "set"], sort=False).mean()
    cells = last.error.map("{:.3f}".format) + last.log_loss.map(", {:.3f}".format)
    text = (
        f"Error and negative log likelihood after {seconds:g} s on {n:,} rows.\n\n"
        + markdown_table(cells.unstack().reindex(found.method.unique(), columns=sets))
    )
    write_text(folder / "table.md", text)
    return text
