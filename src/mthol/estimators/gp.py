"""Multi-task Gaussian process regression and classification under the high-order prior."""

from typing import Any, Self

import numpy as np
from scipy.special import expit, ndtr
from sklearn.utils.validation import check_is_fitted

from mthol.estimators import settings
from mthol.estimators.base import Fitted, TableClassifier, TableRegressor, known_noise, real_targets
from mthol.estimators.gp_base import GPEstimator
from mthol.gp.laplace import LINKS
from mthol.inference.least_squares import Squash
from mthol.inference.logistic import link_log_odds, sample_labels
from mthol.inference.mixtures import mixture_quantile
from mthol.linear.posterior import Tasks
from mthol.linear.two_level import Floats
from mthol.memory import require_memory
from mthol.tables.schema import Rows, Schema


def _bounds(means: Floats, variances: Floats, level: float) -> Floats:
    return np.array([mixture_quantile(means, np.sqrt(variances), p) for p in settings.tails(level)])


class MultiTaskGPRegressor(GPEstimator, TableRegressor):
    """Nonlinear regression for many related tasks. With one task it is an ordinary GP.

    Parameters
    ----------
    task_column : column name or position, optional
        The column of X that holds each row's task. With None, each column of y is a task.
    kernel : str or Kernel, optional
        "rbf", "matern12", "matern32", "matern52", "linear", or a sum such as the default,
        "matern52+linear"; each has a lengthscale for every input. Sparse X defaults to "linear".
        A `Kernel`'s hyperparameters are learned too, with its values as their priors' centres.
    degree : float, "auto" or tuple of floats, default 2
        The degree of the prior on the task covariance, as in `MultiTaskRegressor`.
    inference : {"map", "nuts"}, default "map"
        Over the hyperparameters. The functions are always integrated out.
    target_scaling : {"auto", "shared", "per_task"}, default "auto"
        Whether the tasks' targets have one scale, or each its own, so that no task's units affect
        another. "auto" pools the scales as far as they look alike.
    standardize : bool, default True
        Centre and scale dense inputs. With False, the kernel sees them in their own units.
    solver : one of `mthol.solvers`, default Auto()
    optimizer : "lbfgs", "adagrad" or an optax optimiser, default "lbfgs"
        All but L-BFGS get fresh probes at each step, so their gradients are unbiased.
    max_steps : int, default 1000
        The most gradients that one search for the mode may take.
    num_chains, num_warmup, num_samples : int, default 4, 300 and 600
        For NUTS; the last two are per chain.
    target_accept : float, default 0.95
        For NUTS. Nearer 1 is slower, with fewer divergences.
    progress : bool, default True
        Show the progress of long fits, and the time left, on standard error.
    checkpoint : path of a folder, optional
        Keep the state of the fit there. The same call then resumes where it was stopped.
    random_state : int, Generator, RandomState or None, default 0

    Attributes
    ----------
    tasks_, input_names_, noise_, degree_, degree_scores_, converged_
        As in `MultiTaskRegressor`.
    kernel_ : Kernel
        The fitted kernel, of the inputs as it sees them; `lengthscales` gives the user's units.

    Examples
    --------
    >>> x = np.linspace(0, 6, 30)[:, None]
    >>> Y = np.hstack([np.sin(x), 10 - 3 * np.sin(x)])
    >>> Y[15:, 1] = np.nan
    >>> MultiTaskGPRegressor(kernel="rbf").fit(x, Y).predict([[1.5 * np.pi]]).round().tolist()
    [[-1.0, 13.0]]
    """

    noise_: Floats

    def __init__(
        self,
        task_column: Any = None,
        *,
        kernel: Any = None,
        degree: Any = 2,
        inference: str = "map",
        target_scaling: str = "auto",
        standardize: bool = True,
        solver: Any = None,
        optimizer: Any = "lbfgs",
        max_steps: int = 1000,
        num_chains: int = 4,
        num_warmup: int = 300,
        num_samples: int = 600,
        target_accept: float | None = None,
        progress: bool = True,
        checkpoint: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.task_column = task_column
        self.kernel = kernel
        self.degree = degree
        self.inference = inference
        self.target_scaling = target_scaling
        self.standardize = standardize
        self.solver = solver
        self.optimizer = optimizer
        self.max_steps = max_steps
        self.num_chains = num_chains
        self.num_warmup = num_warmup
        self.num_samples = num_samples
        self.target_accept = target_accept
        self.progress = progress
        self.checkpoint = checkpoint
        self.random_state = random_state

    def _targets(self) -> tuple[str, None]:
        modes = ["auto", "shared", "per_task"]
        return settings.choice("target_scaling", self.target_scaling, modes), None

    def _moments(self, X: Floats, task: Tasks) -> tuple[Floats, Floats, Floats]:
        means, variances, noises = self._latent(X, task)
        return means.mean(0), variances.mean(0) + means.var(0), noises.mean(0)

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        include_noise: bool = True,
        row_noise: Any = None,
    ) -> Any:
        """Predict each row; a task not seen in training is predicted from the population.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix
        return_std, return_cov : bool, default False
            Also return the standard deviations of new observations, or their covariance. After a
            wide fit, the covariance is between the entries of ``mean.ravel()``.
        include_noise : bool, default True
            If False, those are of the means, without the noise.
        row_noise : array, optional
            Known variances of the new rows, added to the noise.

        Returns
        -------
        mean, (mean, std) or (mean, covariance)
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both.")
        if return_std:
            return super().predict(X, True, include_noise=include_noise, row_noise=row_noise)
        inputs, task, shape = self._read(X)
        if return_cov:
            require_memory(len(task), float, "return_cov", "Use return_std, or fewer rows.")
        means, _, noises = self._latent(inputs, task, spread=False)
        if not return_cov:
            return means.mean(0).reshape(shape)
        with self._numerics():
            covariance = self._posterior.covariance(self._problem.inputs(inputs), task)
        scale = self._problem.units.of(task)[1]
        noise = include_noise * (noises.mean(0) + known_noise(row_noise, shape))
        return means.mean(0).reshape(shape), covariance * np.outer(scale, scale) + np.diag(noise)

    def predict_interval(
        self, X: Any, level: float = 0.9, *, include_noise: bool = True, row_noise: Any = None
    ) -> tuple[Floats, Floats]:
        """The lower and upper ends of central intervals, with the options of `predict`."""
        inputs, task, shape = self._read(X)
        means, variances, noises = self._latent(inputs, task)
        variances += include_noise * (noises + known_noise(row_noise, shape))
        lower, upper = _bounds(means, variances, level).reshape(2, *shape)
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
        """Joint draws at the rows of X, along a new first axis, with the options of `predict`."""
        (inputs, task, shape), rng = self._read(X), settings.generator(random_state)
        draws, noises = self._latent_draws(inputs, task, num_draws, rng)
        if include_noise:
            draws = rng.normal(draws, np.sqrt(noises + known_noise(row_noise, shape)))
        return draws.reshape(-1, *shape)

    def condition(self, X: Any, y: Any, sample_weight: Any = None, row_noise: Any = None) -> Self:
        """Add rows, given as in `fit`, to this model, and keep its hyperparameters.

        A new task joins the end of ``tasks_``, and shares with the others only what they all do.
        """
        return self._take_in(*self._read_more(X, y, real_targets, sample_weight, row_noise))


class MultiTaskGPClassifier(GPEstimator, TableClassifier):
    """Nonlinear classification for many related tasks with the same two class labels.

    It takes the arguments of `MultiTaskGPRegressor` but ``target_scaling``, and these. It has its
    attributes, with ``classes_`` in place of ``noise_``.

    Parameters
    ----------
    link : {"logit", "probit"}, default "logit"
    approximation : {"auto", "laplace", "least_squares"}, default "auto"
        How the latent functions are integrated out. "auto" is expectation propagation, which
        predicts better, for MAP on the `Cholesky` solver without weights; and otherwise Laplace.
        "least_squares", for MAP, regresses on the labels and calibrates that by leave-one-out. It
        is quicker, and often errs less where the classes are balanced and nearly separate.
    """

    _squash: Squash | None

    def __init__(
        self,
        task_column: Any = None,
        *,
        kernel: Any = None,
        degree: Any = 2,
        inference: str = "map",
        link: str = "logit",
        approximation: str = "auto",
        standardize: bool = True,
        solver: Any = None,
        optimizer: Any = "lbfgs",
        max_steps: int = 1000,
        num_chains: int = 4,
        num_warmup: int = 300,
        num_samples: int = 600,
        target_accept: float | None = None,
        progress: bool = True,
        checkpoint: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.task_column = task_column
        self.kernel = kernel
        self.degree = degree
        self.inference = inference
        self.link = link
        self.approximation = approximation
        self.standardize = standardize
        self.solver = solver
        self.optimizer = optimizer
        self.max_steps = max_steps
        self.num_chains = num_chains
        self.num_warmup = num_warmup
        self.num_samples = num_samples
        self.target_accept = target_accept
        self.progress = progress
        self.checkpoint = checkpoint
        self.random_state = random_state

    def _targets(self) -> tuple[str, str | None]:
        link = settings.choice("link", self.link, list(LINKS))
        settings.choice("approximation", self.approximation, ["auto", "laplace", "least_squares"])
        if self.approximation != "least_squares":
            return "shared", link
        if self.inference != "map":
            raise ValueError("approximation='least_squares' has no posterior to sample. Use MAP.")
        return "shared", None

    def _may_propagate(self) -> bool:
        return self.approximation == "auto"

    def _fit(self, schema: Schema, rows: Rows) -> Fitted:
        fitted, squash = super()._fit(schema, rows), None
        problem = fitted.attributes["_problem"]
        if problem.link is None:
            with settings.numerics(len(rows.y)):
                mean, variance = fitted.attributes["_posterior"].latent_left_out(0)
            offset, scale = problem.units.of(rows.task)
            left_out = offset + scale * mean, scale**2 * variance
            squash = Squash.learn(*left_out, rows.y, rows.weight, self.link)
        fitted.attributes["_squash"] = squash
        return fitted

    @property
    def _link(self) -> str:
        return str(self._problem.link) if self._squash is None else self._squash.link

    def _on_link_scale(self, X: Any, task: Tasks, spread: bool = True) -> tuple[Floats, Floats]:
        means, variances, _ = self._latent(X, task, spread)
        if self._squash is None:
            return means, variances
        return self._squash.moments(means, variances)

    def _log_odds(self, X: Floats, task: Tasks) -> Floats:
        return link_log_odds(*self._on_link_scale(X, task), self._link)

    def predict(self, X: Any) -> Any:
        """The likelier class; a task not seen in training is predicted from the population."""
        check_is_fitted(self)
        if len(self._posterior) > 1:
            return super().predict(X)
        inputs, task, shape = self._read(X)
        # One normal has the sign of its mean, so the costly variances are not needed.
        second = self._on_link_scale(inputs, task, spread=False)[0].reshape(shape) > 0
        return self.classes_[second.astype(int)]

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """The lower and upper ends of central intervals for the probability of ``classes_[1]``."""
        inputs, task, shape = self._read(X)
        link = expit if self._link == "logit" else ndtr
        lower, upper = link(_bounds(*self._on_link_scale(inputs, task), level)).reshape(2, *shape)
        return lower, upper

    def sample_predictive(self, X: Any, num_draws: int = 1000, *, random_state: Any = 0) -> Any:
        """Joint draws of the labels at the rows of X, along a new first axis."""
        (inputs, task, shape), rng = self._read(X), settings.generator(random_state)
        draws, _ = self._latent_draws(inputs, task, num_draws, rng)
        draws = draws if self._squash is None else self._squash.latent(draws)
        return self.classes_[sample_labels(draws, self._link, rng)].reshape(-1, *shape)

    def condition(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows, given as in `fit`, to this model, and keep its hyperparameters."""
        return self._take_in(*self._read_more(X, y, self._known_classes, sample_weight))
