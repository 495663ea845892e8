"""Check an estimator's arguments."""

import os
from collections.abc import Sequence
from numbers import Real

import numpy as np
import optax
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from mthol.arrays import Floats
from mthol.fitted.listing import describe_prior
from mthol.gp.solvers.auto import Auto
from mthol.gp.solvers.base import Solver
from mthol.inference.checkpoint import Checkpoint, fingerprint
from mthol.inference.degree import Degree
from mthol.inference.nuts import Sampler
from mthol.likelihoods.base import is_number
from mthol.rows import Rows
from mthol.trees import require_count

# AdaGrad has the step size of Cutajar et al.
_OPTIMIZERS = {"lbfgs": None, "adagrad": optax.adagrad(1.0)}
Seed = int | np.random.Generator | np.random.RandomState | None
# A fit resumes from its checkpoint even if these have changed.
_FREE_TO_CHANGE = {"checkpoint", "max_steps", "num_samples", "progress"}


def positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)


def fraction(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be between 0 and 1, such as 0.9, not {value!r}.")
    return float(value)


def tails(level: float) -> Floats:
    """The probabilities below the two ends of a central interval."""
    return 0.5 + np.array([-0.5, 0.5]) * fraction("level", level)


count = require_count


def choice(name: str, value: object, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be {' or '.join(map(repr, options))}, not {value!r}.")
    return value


def degree(value: object) -> Degree:
    """One degree, ``"auto"`` or several."""
    if isinstance(value, str) and value == "auto":
        return "auto"
    candidates = [value]
    if isinstance(value, tuple | list | range | np.ndarray) and np.ndim(value) == 1:
        candidates = list(value)
    try:
        degrees = sorted({positive("degree", t) for t in candidates})
    except ValueError:
        degrees = []
    if not degrees:
        raise ValueError(
            f"degree must be a number above 0, 'auto', or a tuple such as (1, 2, 3), not {value!r}."
        )
    return tuple(degrees) if len(degrees) > 1 else degrees[0]


def degree_of_a_mode(value: object) -> Degree:
    """`degree`, for the density's own mode. Then ``"auto"`` is 1, 2 and 3."""
    degrees = degree(value)
    if degrees == "auto":
        return 1.0, 2.0, 3.0
    if np.min(degrees) < 1:
        raise ValueError(
            f"Below degree 1 the density is unbounded and has no mode, so MAP cannot use "
            f"{np.min(degrees):g}. Choose a degree of at least 1, or inference='nuts'."
        )
    return degrees


def solver(value: object, rng: np.random.Generator) -> Solver:
    """The solver, with a key from ``rng`` if it takes one and has none."""
    value = Auto() if value is None else value
    if not isinstance(value, Solver):
        raise TypeError(f"solver must be one of mthol.solvers, such as PCG(), not {value!r}.")
    return value.with_key(int(rng.integers(2**31)))


def optimizer(value: object) -> optax.GradientTransformation | None:
    """An optax optimiser, or None for L-BFGS."""
    if isinstance(value, optax.GradientTransformation):
        return value
    if not isinstance(value, str) or value not in _OPTIMIZERS:
        raise ValueError(
            f"optimizer must be 'lbfgs', 'adagrad' or one from optax, such as optax.adam(0.1); "
            f"not {value!r}."
        )
    return _OPTIMIZERS[value]


def checkpoint(estimator: BaseEstimator, rows: Rows) -> Checkpoint:
    """The folder, tied to the data and to every setting that shapes the fit's state."""
    if estimator.checkpoint is None:
        return Checkpoint()
    if not isinstance(estimator.checkpoint, str | os.PathLike):
        raise ValueError(f"checkpoint must be the path of a folder, not {estimator.checkpoint!r}.")
    shaping = {
        name: value for name, value in estimator.get_params().items() if name not in _FREE_TO_CHANGE
    }
    # A distribution's own repr leaves out its parameters.
    priors = shaping.pop("priors", None) or {}
    shaping |= {f"prior of {name}": describe_prior(prior) for name, prior in priors.items()}
    chosen = shaping.get("solver")
    if isinstance(chosen, Solver) and chosen.mesh is not None:
        shaping["solver"] = chosen._replace(mesh=None)
    data = rows.X, rows.task, rows.levels, rows.y, rows.weight, rows.size, rows.known_variance
    of_formula = [x for x in (rows.precision, rows.offset) if x is not None]
    return Checkpoint(estimator.checkpoint, fingerprint(shaping, *data, *of_formula))


def sampler(estimator: BaseEstimator, dimension: int, rows: Rows) -> Sampler:
    target_accept = estimator.target_accept
    if target_accept is None:
        # In many dimensions the steps are short anyway; in few, careful ones cost little.
        target_accept = 0.85 if dimension > 1000 else 0.95
    return Sampler(
        num_chains=count("num_chains", estimator.num_chains),
        num_warmup=count("num_warmup", estimator.num_warmup),
        num_samples=count("num_samples", estimator.num_samples, least=8),
        target_accept=fraction("target_accept", target_accept),
        progress=bool(estimator.progress),
        checkpoint=checkpoint(estimator, rows),
    )


def generator(random_state: Seed) -> np.random.Generator:
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def periods(seasons: object) -> tuple[float, ...] | None:
    """None if they are to be found."""
    if isinstance(seasons, str) and seasons == "auto":
        return None
    given = [] if seasons is None else list(np.ravel(np.array(seasons, object)))
    if not all(is_number(period) and period > 0 for period in given):
        raise ValueError(
            "seasons must be 'auto', None, a period above 0 in the units of time_column, which for "
            f"dates are days, or a list of periods; not {seasons!r}."
        )
    return tuple(dict.fromkeys(map(float, given)))
