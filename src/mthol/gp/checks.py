"""Check the arguments of a `MultiTaskGP`: shapes always, and values where they are known."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mthol.gp.covariance import Covariance, Grid, Rows, find_grid
from mthol.kernels import Kernel
from mthol.linalg.sharding import replicated
from mthol.linalg.sparse import Inputs, SparseRows, as_floats, as_rows
from mthol.trees import as_dtype, is_known


def _require(value: ArrayLike, test: Callable[[np.ndarray], np.ndarray], message: str) -> None:
    if is_known(value) and not (good := test(np.asarray(value))).all():
        position = np.argwhere(~good)[0]
        where = f" at {position.tolist()}" if position.size else ""
        raise ValueError(f"{message}, but has {np.asarray(value)[tuple(position)]}{where}.")


def check_rows(
    X: Inputs, task: ArrayLike, num_tasks: int, like: Inputs | None = None, keep_bytes: float = 0
) -> Rows:
    """Inputs and tasks as arrays; with ``like``, of the same kind as those inputs."""
    with jax.ensure_compile_time_eval():
        X, task = as_rows(X, keep_bytes), replicated(jnp.asarray(task))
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


def check_vector(name: str, value: ArrayLike, size: int, each: str, signed: bool = False) -> Array:
    """One finite number, or ``size`` of them."""
    if np.shape(value) not in ((), (1,), (size,)):
        raise ValueError(
            f"{name} must be one number, or one for each of the {size} {each}, but has shape "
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


def check_covariance(
    kernel: Kernel,
    X: Inputs,
    task: ArrayLike,
    B: ArrayLike,
    noise_variance: ArrayLike,
    row_noise: ArrayLike | None,
    keep_bytes: float,
    grid: Grid | None,
) -> Covariance:
    if not isinstance(kernel, Kernel):
        raise TypeError(
            f"kernel must be an instance of mthol.kernels.Kernel, such as RBF(1.0), not {kernel!r}."
        )
    if np.ndim(B) != 2 or np.shape(B)[0] != np.shape(B)[1]:
        raise ValueError(f"task_covariance must be square, but has shape {np.shape(B)}.")
    _require(B, np.isfinite, "task_covariance must be finite")
    if is_known(B):
        slack = 1e-5 * np.abs(known := np.asarray(B, float)).max()
        if (lowest := np.linalg.eigvalsh(known + known.T)[0] / 2) < -slack:
            raise ValueError(
                f"task_covariance must be positive semidefinite; an eigenvalue is {lowest:.3g}."
            )
        _require(B, lambda b: np.abs(b - b.T) <= 100 * slack, "task_covariance must be symmetric")
    m = np.shape(B)[0]
    X, task = check_rows(X, task, m, keep_bytes=keep_bytes)
    noise = check_vector("noise_variance", noise_variance, m, "tasks")
    if row_noise is not None:
        row_noise = check_vector("row_noise", row_noise, len(X), "rows")
    B, grid = as_floats(B), grid or find_grid(X, task, m)
    covariance = Covariance(kernel, X, task, (B + B.T) / 2, noise, row_noise, grid)
    return as_dtype(covariance, jnp.result_type(*jax.tree.leaves(covariance)))
