"""Multi-task linear and logistic regression under the high-order prior."""

from typing import Any

import numpy as np
from scipy.special import expit

from mthol.estimators.base import TableClassifier, TableRegressor, known_noise
from mthol.estimators.linear_base import LinearEstimator
from mthol.estimators.settings import count, generator, tails
from mthol.linear.posterior import Tasks
from mthol.linear.two_level import Floats


class MultiTaskRegressor(LinearEstimator, TableRegressor):
    """Linear regression for many related tasks, each borrowing strength from the others.

    Parameters
    ----------
    task_column : column name or position, optional
        The column of X that holds each row's task. With None, each column of y is a task.
    degree : float, "auto" or tuple of floats, default 2
        The degree of the prior. NUTS learns it: as a real number for ``"auto"``, or among a tuple.
        MAP needs at least 1, and picks among a tuple (1, 2, 3 for ``"auto"``) by cross-validation.
    inference : {"map", "nuts"}, default "map"
    shared_columns : list of column names or positions, optional
        Inputs whose coefficient is the same in every task.
    kernel : "linear", "rbf" or Kernel, optional
        Fit on the principal components of each row's kernel with the training rows; ``coef_`` is
        then on those. X may be sparse. "rbf" tunes one lengthscale; a `Kernel` is used as it is.
    num_components : int or None, default 200
        The most components of a kernel; None keeps all.
    standardize : bool, default True
        Scale each dense input by its own spread. With False, they keep their relative sizes.
    max_steps : int, default 20000
        The most gradients that one search for the mode may take.
    num_chains, num_warmup, num_samples : int, default 4, 500 and 2000
        For NUTS; the last two are per chain.
    target_accept : float, optional
        For NUTS. Nearer 1 is slower, with fewer divergences. The default is 0.95, or 0.85 when
        the tasks have over 1,000 coefficients of their own.
    parameterization : {"auto", "centered", "noncentered"}, default "auto"
        For NUTS. Centred suits tasks whose data pin their coefficients down.
    progress : bool, default True
        Show the progress of NUTS, and of a MAP fit that lasts over 15 seconds, on standard error.
    checkpoint : path of a folder, optional
        For NUTS: keep the chains there. The same call then resumes where it was stopped.
    random_state : int, Generator, RandomState or None, default 0

    Attributes
    ----------
    tasks_ : array of shape (tasks,)
    input_names_ : array of shape (inputs,)
        A categorical column gives one input per category.
    coef_ : array of shape (tasks, inputs)
    intercept_, noise_ : arrays of shape (tasks,)
        ``noise_`` holds standard deviations.
    degree_ : float
        The degree used or chosen, or its posterior mean.
    degree_scores_ : Series
        Only when MAP chose the degree: each one's held-out log density a row, less the best.
    converged_ : bool

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"shop": list("aaabbb"), "price": [1, 2, 3, 1, 2, 3]})
    >>> model = MultiTaskRegressor("shop").fit(table, [9.1, 7.9, 7.0, 5.0, 4.1, 2.9])
    >>> model.coef_.round().tolist()
    [[-1.0], [-1.0]]
    """

    _binary = False
    noise_: Floats

    def _moments(self, X: Floats, task: Tasks) -> tuple[Floats, Floats, Floats]:
        units = self._units
        mean, variance = self._posterior.latent(units.inputs.apply(X), task)
        noise = units.y_scale * self._posterior.noise[np.maximum(task, -1)]
        return units.target(mean), units.y_scale**2 * variance, noise**2

    def predict_interval(
        self, X: Any, level: float = 0.9, *, include_noise: bool = True, row_noise: Any = None
    ) -> tuple[Floats, Floats]:
        """The lower and upper ends of central intervals, with the options of `predict`."""
        inputs, task, shape = self._read(X)
        units = self._units
        known = known_noise(row_noise, shape) / units.y_scale**2 if include_noise else None
        bounds = self._posterior.quantiles(units.inputs.apply(inputs), task, tails(level), known)
        lower, upper = units.target(bounds).reshape(2, *shape)
        return lower, upper

    def sample_predictive(
        self,
        X: Any,
        num_draws: int = 1000,
        *,
        include_noise: bool = True,
        row_noise: Any = None,
        random_state: Any = 0,
    ) -> Floats:
        """Joint draws at the rows of X, along a new first axis, with the options of `predict`.

        Within a draw, the rows of one new task share its coefficients.
        """
        inputs, task, shape = self._read(X)
        units, rng = self._units, generator(random_state)
        draws, noise = self._posterior.sample(
            units.inputs.apply(inputs), task, count("num_draws", num_draws), rng
        )
        if include_noise:
            known = known_noise(row_noise, shape) / units.y_scale**2
            draws = rng.normal(draws, np.sqrt(noise**2 + known))
        return units.target(draws).reshape(-1, *shape)


class MultiTaskClassifier(LinearEstimator, TableClassifier):
    """Logistic regression for many related tasks with the same two class labels.

    It takes the arguments of `MultiTaskRegressor`, and has its attributes with ``classes_`` in
    place of ``noise_``. Coefficients are on the log odds of ``classes_[1]``. Probabilities average
    over their uncertainty, and after MAP are calibrated by leave-one-out, so they are not the
    logistic function of ``coef_``.
    """

    _binary = True

    def _log_odds(self, X: Floats, task: Tasks) -> Floats:
        return self._posterior.log_odds(self._units.inputs.apply(X), task)

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """The lower and upper ends of central intervals for the probability of ``classes_[1]``."""
        inputs, task, shape = self._read(X)
        odds = self._posterior.quantiles(self._units.inputs.apply(inputs), task, tails(level), None)
        lower, upper = expit(odds).reshape(2, *shape)
        return lower, upper

    def sample_predictive(self, X: Any, num_draws: int = 1000, *, random_state: Any = 0) -> Any:
        """Joint draws of the labels at the rows of X, along a new first axis."""
        inputs, task, shape = self._read(X)
        draws = self._posterior.sample_classes(
            self._units.inputs.apply(inputs),
            task,
            count("num_draws", num_draws),
            generator(random_state),
        )
        return self.classes_[draws.astype(int)].reshape(-1, *shape)
