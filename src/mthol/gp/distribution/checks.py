"""Check the arguments of a `MultiTaskGP`: shapes always, and values where they are known."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mthol.gp.covariance.matrix import Covariance, Grid, find_grid, only_term
from mthol.gp.covariance.terms import Own, Points, Related, Shared, TermCovariance
from mthol.kernels import Kernel, Restricted, Same
from mthol.linalg.sharding import replicated
from mthol.linalg.sparse import KernelInputs, SparseRows, as_floats, as_rows
from mthol.trees import as_dtype, is_known


def _require(value: ArrayLike, test: Callable[[np.ndarray], np.ndarray], message: str) -> None:
    """If the value is known, raise an error that names its first entry to fail the test."""
    if not is_known(value):
        return
    entries = np.asarray(value)
    passes = test(entries)
    if not passes.all():
        position = np.argwhere(~passes)[0]
        where = f" at {position.tolist()}" if position.size else ""
        raise ValueError(f"{message}, but has {entries[tuple(position)]}{where}.")


def check_rows(
    X: KernelInputs,
    task: ArrayLike,
    num_tasks: int,
    like: KernelInputs | None = None,
    keep_bytes: float = 0,
) -> Points:
    """Inputs and tasks as arrays; with ``like``, of the same kind as those inputs."""
    with jax.ensure_compile_time_eval():
        X = as_rows(X, keep_bytes)
        task = replicated(jnp.asarray(task))
    if len(X.shape) != 2 or not len(X):
        raise ValueError(f"X must have shape (n, p), not {X.shape}. For one input, use X[:, None].")
    if task.shape != (len(X),) or not jnp.issubdtype(task.dtype, jnp.integer):
        raise ValueError(
            f"task must hold one integer for each of the {len(X)} rows of X, but is {task.dtype} "
            f"of shape {task.shape}."
        )
    _require(X.squares if isinstance(X, SparseRows) else X, np.isfinite, "X must be finite")
    message = f"task must count from 0 to {num_tasks - 1}, as the task covariance does"
    _require(task, lambda t: (t >= 0) & (t < num_tasks), message)
    if like is None:
        return X, task
    if X.shape[1] != like.shape[1] or isinstance(X, SparseRows) != isinstance(like, SparseRows):
        kind = "sparse" if isinstance(like, SparseRows) else "dense"
        raise ValueError(f"X must be {kind} with {like.shape[1]} columns, as it was in training.")
    return as_dtype(X, like.dtype), task


def check_vector(name: str, value: ArrayLike, size: int, items: str, signed: bool = False) -> Array:
    """One finite number, or ``size`` of them. ``items`` says what they are of, for the message."""
    if np.shape(value) not in ((), (1,), (size,)):
        raise ValueError(
            f"{name} must be one number, or one for each of the {size} {items}, but has shape "
            f"{np.shape(value)}."
        )
    rule = "finite" if signed else "finite and not negative"
    _require(value, lambda v: np.isfinite(v) & (signed | (v >= 0)), f"{name} must be {rule}")
    return jnp.broadcast_to(as_floats(value), (size,))


def check_observations(y: ArrayLike, size: int) -> Array:
    if np.shape(y)[-1:] != (size,):
        raise ValueError(
            f"y must have a value for each of the {size} rows, not shape {np.shape(y)}."
        )
    _require(y, np.isfinite, "y must be finite (leave out the rows that were not observed)")
    return as_floats(y)


def _check_term(kernel: Kernel, B: ArrayLike, num_tasks: int, alone: bool) -> TermCovariance:
    """The term that ``B``'s shape stands for. A kernel that is ``alone`` needs a matrix."""
    if not isinstance(kernel, Kernel):
        raise TypeError(
            f"kernel must be an instance of mthol.kernels.Kernel, such as RBF(1.0), not {kernel!r}."
        )
    if not alone and np.ndim(B) < 2:
        variance = check_vector("task_covariance", B, num_tasks, "tasks")
        if np.ndim(B):
            return Own(kernel, variance)
        return Shared(kernel, variance[0], jnp.ones((num_tasks, 1), variance.dtype))
    if np.shape(B) != (num_tasks, num_tasks):
        rule = "square" if alone else f"{num_tasks} by {num_tasks}, as the other terms say"
        raise ValueError(f"task_covariance must be {rule}, but has shape {np.shape(B)}.")
    _require(B, np.isfinite, "task_covariance must be finite")
    if is_known(B):
        matrix = np.asarray(B, float)
        slack = 1e-5 * np.abs(matrix).max()
        lowest = np.linalg.eigvalsh(matrix + matrix.T)[0] / 2
        if lowest < -slack:
            raise ValueError(
                f"task_covariance must be positive semidefinite; an eigenvalue is {lowest:.3g}."
            )
        _require(B, lambda b: np.abs(b - b.T) <= 100 * slack, "task_covariance must be symmetric")
    return Related(kernel, (as_floats(B) + as_floats(B).T) / 2)


def _check_terms(
    kernel: Kernel | Sequence[Kernel], B: ArrayLike | Sequence[ArrayLike], noise: ArrayLike
) -> tuple[TermCovariance, ...]:
    if not isinstance(kernel, list | tuple):
        matrix = cast(ArrayLike, B)
        num_tasks = np.shape(matrix)[0] if np.ndim(matrix) else 0
        return (_check_term(cast(Kernel, kernel), matrix, num_tasks, alone=True),)
    if not isinstance(B, list | tuple) or not len(B) == len(kernel) > 0:
        raise ValueError(
            f"With a list of {len(kernel)} kernels, task_covariance must be a list as long: a "
            "matrix, a vector or a number for each."
        )
    sizes = [np.shape(x)[0] for x in (*B, noise) if np.ndim(x)]
    if not sizes:
        raise ValueError("Nothing says how many tasks there are. Give each its noise_variance.")
    return tuple(_check_term(*pair, sizes[0], alone=False) for pair in zip(kernel, B, strict=True))


def _check_levels(terms: object, X: KernelInputs, columns: Sequence[int]) -> None:
    """Check the codes of each `Same` with ``levels``. The terms see these ``columns`` of X."""
    for node in jax.tree.leaves(terms, lambda node: isinstance(node, Same | Restricted)):
        # A column that is out of range is refused when the kernel is evaluated.
        if isinstance(node, Restricted):
            seen = [columns[j] for j in node.columns if -len(columns) <= j < len(columns)]
            _check_levels(node.kernel, X, seen)
        elif isinstance(node, Same) and node.levels is not None and node.column < len(columns):
            column = columns[node.column]
            rule = f"Column {column} of X must count from 0 to levels - 1 = {node.levels - 1}"
            with jax.ensure_compile_time_eval():
                codes = node._replace(column=column).codes(X)
                _require(codes, partial(np.isin, test_elements=range(node.levels)), rule)


def check_covariance(
    kernel: Kernel | Sequence[Kernel],
    X: KernelInputs,
    task: ArrayLike,
    B: ArrayLike | Sequence[ArrayLike],
    noise_variance: ArrayLike,
    row_noise: ArrayLike | None,
    keep_bytes: float,
    grid: Grid | None,
) -> Covariance:
    """The checked arguments as a `Covariance` in one type, with any grid that they form."""
    terms = _check_terms(kernel, B, noise_variance)
    m = len(terms[0].amplitude)
    X, task = check_rows(X, task, m, keep_bytes=keep_bytes)
    if is_known(X):
        _check_levels(terms, X, range(X.shape[1]))
    noise = check_vector("noise_variance", noise_variance, m, "tasks")
    if row_noise is not None:
        row_noise = check_vector("row_noise", row_noise, len(X), "rows")
    grid = None if only_term(terms) is None else grid or find_grid(X, task, m)
    covariance = Covariance(terms, X, task, noise, row_noise, grid)
    return as_dtype(covariance, jnp.result_type(*jax.tree.leaves(covariance)))
