"""Fig. 4 of Cutajar et al.: the work of conjugate gradients, and each preconditioner's gain."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.experimental import io_callback
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from tqdm import tqdm

from mthol import preconditioners as P
from mthol.datasets import load_uci
from mthol.experiments.store import Store, chosen_names
from mthol.gp.covariance.matrix import Covariance
from mthol.gp.covariance.terms import Related
from mthol.gp.preconditioners.base import Preconditioner
from mthol.gp.solvers.pcg import PCG
from mthol.inference.numerics import numerics
from mthol.kernels import RBF
from mthol.linalg.cg import cg
from mthol.plots.canvas import new_figure
from mthol.tables.files.writing import csv_text, markdown_table, write_text

SETS = ("Concrete", "PowerPlant", "Protein")
#: The grid, in logarithms to the base 10.
LOG_LENGTHSCALES = (-1, 0, 1, 2)
LOG_NOISES = (-6, -4, -2, 0)
# A solve that needs more products with the kernel matrix than this counts as a failure.
_MOST_PRODUCTS = 3000
# The preconditioners that have a lower limit, on their iterations.
_MOST_ITERATIONS = {"SKI": 100}
_TOLERANCE = 1e-5


def methods(n: int) -> dict[str, Preconditioner]:
    kinds = P.Nystrom, P.FITC, P.PITC, P.Spectral, P.PartialSVD, P.BlockJacobi, P.SKI
    return {
        "CG": P.Identity(),
        **{kind.__name__: kind() for kind in (*kinds, P.Regularization)},
        "PivotedCholesky": P.PivotedCholesky(int(4 * n**0.5)),
        "Vecchia": P.Vecchia(),
    }


def counter(preconditioner: Preconditioner) -> Callable[[Covariance, jax.Array], float]:
    """A function that solves a system, and counts the products with it; infinity if too many."""
    key = jax.random.key(0)
    count = 0

    def tick(_: object) -> np.bool_:
        nonlocal count
        count += 1
        return np.bool_(count > _MOST_PRODUCTS)

    @jax.jit
    def solve(covariance: Covariance, y: jax.Array) -> jax.Array:
        A = covariance.dense()

        def times(v: jax.Array) -> jax.Array:
            spent = io_callback(tick, jax.ShapeDtypeStruct((), bool), v[0, 0] > 0)
            return jnp.where(spent, jnp.nan, A @ v)

        most = _MOST_ITERATIONS.get(type(preconditioner).__name__, _MOST_PRODUCTS)
        run = partial(cg, times, y, tolerance=_TOLERANCE, max_iterations=most)
        if not preconditioner.gives_log_determinant:
            return run(preconditioner.inner_solve(covariance, times), flexible=True).converged
        solver = PCG(key, preconditioner=preconditioner)
        return solver.on_cells(covariance, lambda e, *_: (None, run(e.P.solve).converged))[1]

    def products(covariance: Covariance, y: jax.Array) -> float:
        nonlocal count
        count = 0
        # The last product only checks the residual.
        return count - 1.0 if solve(covariance, y) else np.inf

    return products


def grid(
    X: jax.Array, y: jax.Array, preconditioner: Preconditioner
) -> list[tuple[int, int, float]]:
    """The products needed at each lengthscale and noise variance."""
    products = counter(preconditioner)
    task = jnp.zeros(len(y), int)
    cells = []
    with numerics(len(y)):
        for log_lengthscale, log_noise in product(LOG_LENGTHSCALES, LOG_NOISES):
            term = Related(RBF(10.0**log_lengthscale), jnp.eye(1))
            covariance = Covariance((term,), X, task, jnp.full(1, 10.0**log_noise))
            cells.append((log_lengthscale, log_noise, products(covariance, y)))
    return cells


def draw(results: pd.DataFrame) -> Figure:
    """A row for each set: CG's products, and then their ratio to each preconditioner's."""
    table = results.set_index(
        ["set", "method", "log_noise", "log_lengthscale"]
    ).products.sort_index()
    sets, names = results.set.unique(), results.method.unique()
    figure = new_figure(1.4 + 1.02 * len(names), 1.5 + 1.15 * len(sets))
    panels = figure.subplots(len(sets), len(names), sharex=True, sharey=True, squeeze=False)
    images: dict[str, tuple[AxesImage, int | slice]] = {}
    for (i, data), (j, name) in product(enumerate(sets), enumerate(names)):
        ax = panels[i, j]
        counts = table[data, name].unstack()
        plain = table[data, "CG"].unstack()
        logs, base = (np.log10(x.clip(upper=_MOST_PRODUCTS).to_numpy()) for x in (counts, plain))
        if name == "CG":
            images["CG's products, log10"] = ax.imshow(logs, "cividis_r", vmin=0, vmax=3.5), j
        else:
            gain = np.where(np.isinf(counts) & (name == "SKI"), np.nan, base - logs)
            label = "times fewer products than CG, log10 (blue is better; × did not converge)"
            images[label] = ax.imshow(gain, "RdBu", vmin=-2, vmax=2), slice(1, None)
        failed_rows, failed_columns = np.nonzero(np.isinf(counts.to_numpy()))
        ax.plot(failed_columns, failed_rows, "wX", mec="k", mew=0.6, ms=7)
        ax.set_xticks(range(len(LOG_LENGTHSCALES)), LOG_LENGTHSCALES)
        ax.set_yticks(range(len(LOG_NOISES)), LOG_NOISES)
        ax.set_title(name if i == 0 else "", fontsize=8.5)
        ax.set_ylabel(data if j == 0 else "")
    for label, (image, columns) in images.items():
        wide = isinstance(columns, slice)
        bar = figure.colorbar(
            image, ax=panels[:, columns], location="top", aspect=70 if wide else 7, fraction=0.035
        )
        bar.set_label(label if wide else label.replace(", ", ",\n"), fontsize=9)
    figure.supxlabel("log10 lengthscale", fontsize="medium")
    figure.supylabel("log10 noise variance", fontsize="medium")
    return figure


def reproduce(folder: Path, quick: bool, splits: int | None, only: Sequence[str]) -> str:
    """Run or resume the solves, write the files, and return a table."""
    n = 150 if quick else 1000
    store = Store(folder / "solves")
    records = []
    names = dict.fromkeys(["CG", *chosen_names(methods(n), only)])
    for name, method in tqdm(list(product(SETS[:1] if quick else SETS, names)), "Solving"):
        data = load_uci(name)
        chosen = np.random.default_rng(0).permutation(len(data.y))[:n]
        rows = np.column_stack([data.X, data.y])[chosen]
        rows = (rows - rows.mean(0)) / rows.std(0)
        preconditioner = methods(n)[method]
        compute = partial(grid, rows[:, :-1], rows[:, -1], preconditioner)
        cells = store.get(f"{name} {method}", (n, preconditioner), compute)
        records += [(name, method, *cell) for cell in cells]
    results = pd.DataFrame(
        records, columns=["set", "method", "log_lengthscale", "log_noise", "products"]
    )
    write_text(folder / "products.csv", csv_text(results))
    draw(results).savefig(folder / "preconditioners.png")
    table = results.pivot_table("products", "method", "set", _typical, sort=False)
    text = (
        f"Products with the kernel matrix on {n:,} rows: the geometric mean over the grid, with a "
        f"failure counted as {_MOST_PRODUCTS:,}, and the failures.\n\n{markdown_table(table)}"
    )
    write_text(folder / "table.md", text)
    return text


def _typical(products: pd.Series) -> str:
    mean = np.exp(np.log(products.clip(upper=_MOST_PRODUCTS)).mean())
    return f"{mean:.0f} ({np.isinf(products).sum()})"
