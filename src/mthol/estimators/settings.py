"""Check an estimator's arguments."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import jax
import numpy as np
from sklearn.utils import check_random_state
from threadpoolctl import threadpool_limits

from mthol.inference.degree import Degree
from mthol.inference.gaussian import Floats
from mthol.inference.nuts import Sampler

# NumPyro's handler stack and the BLAS thread limit are global, so threads must take turns.
_TURN = threading.RLock()


def positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)


def fraction(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be between 0 and 1, such as 0.9, not {value!r}.")
    return float(value)


def tails(level: Any) -> Floats:
    """The probabilities below the two ends of a central interval."""
    return 0.5 + np.array([-0.5, 0.5]) * fraction("level", level)


def count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def choice(name: str, value: Any, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be {' or '.join(map(repr, options))}, not {value!r}.")
    return value


def degree(value: Any, inference: str) -> Degree:
    """One degree, ``"auto"`` or several; for MAP, ``"auto"`` is 1, 2 and 3."""
    if isinstance(value, str) and value == "auto":
        return (1.0, 2.0, 3.0) if inference == "map" else "auto"
    several = isinstance(value, tuple | list | range | np.ndarray) and np.ndim(value) == 1
    try:
        degrees = sorted({positive("degree", t) for t in (value if several else [value])})
    except ValueError:
        degrees = []
    if not degrees:
        raise ValueError(
            f"degree must be a number above 0, 'auto', or a tuple such as (1, 2, 3), not {value!r}."
        )
    if inference == "map" and degrees[0] < 1:
        raise ValueError(
            f"Below degree 1 the density is unbounded and has no mode, so MAP cannot use "
            f"{degrees[0]:g}. Choose a degree of at least 1, or inference='nuts'."
        )
    return tuple(degrees) if len(degrees) > 1 else degrees[0]


def sampler(estimator: Any, dimension: int) -> Sampler:
    target_accept = estimator.target_accept
    if target_accept is None:
        # In many dimensions the steps are short anyway; in few, careful ones cost little.
        target_accept = 0.85 if dimension > 1000 else 0.95
    return Sampler(
        count("num_chains", estimator.num_chains),
        count("num_warmup", estimator.num_warmup),
        count("num_samples", estimator.num_samples, least=8),
        fraction("target_accept", target_accept),
        bool(estimator.progress),
    )


def generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


@contextmanager
def numerics(matrix_size: int) -> Iterator[None]:
    """Float64 whatever the user's JAX settings, and one BLAS thread where more only contend."""
    threads = 1 if matrix_size < 300 else None
    with _TURN, jax.enable_x64(True), threadpool_limits(threads, "blas"):
        yield
