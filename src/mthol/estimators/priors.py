"""The methods that show a model's priors, simulate from them, and carry the model into NumPyro."""

import warnings
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpyro.distributions as dist

from mthol.estimators import settings
from mthol.estimators.base import TrainingTable
from mthol.estimators.settings import Seed
from mthol.estimators.summary import Summary
from mthol.fitted import priors
from mthol.fitted.bayesian import BayesianFit
from mthol.fitted.numpyro_model import NumPyroModel, PriorModel
from mthol.fitted.priors import DEGREE, NamedPrior, Priors
from mthol.inference.degree import Degree
from mthol.inference.numerics import numerics
from mthol.likelihoods import Likelihood
from mthol.tables.columns import Table


def degree_line(degree: Degree, prior: dist.Distribution) -> NamedPrior:
    meaning = "of the high-order prior"
    if degree == "auto":
        return NamedPrior(DEGREE, prior, meaning)
    if isinstance(degree, tuple):
        return NamedPrior(DEGREE, f"one of {', '.join(f'{t:g}' for t in degree)}", meaning)
    return NamedPrior(DEGREE, f"fixed at {degree:g}", meaning)


class PriorMethods:
    """A subclass has the arguments ``priors`` and ``degree``."""

    priors: Mapping[str, dist.Distribution] | None
    degree: Any

    @property
    def _bayesian(self) -> BayesianFit:
        raise NotImplementedError

    @abstractmethod
    def _training_table(self, X: Table, y: Table) -> TrainingTable: ...

    @abstractmethod
    def _named_priors(self, table: TrainingTable | None) -> list[NamedPrior]:
        """Those for this table, or else the fit's, but for the likelihood's."""

    @abstractmethod
    def _prior_model(self, table: TrainingTable, degree: Degree) -> PriorModel: ...

    @abstractmethod
    def _numpyro_model(self, degree: Degree) -> NumPyroModel: ...

    def _with_priors(self, family: Likelihood) -> Likelihood:
        if not self.priors:
            return family
        with numerics(0):
            return priors.with_priors(family, priors.checked(self.priors))

    def _engine_priors(self, family: Likelihood) -> Priors:
        """The given ones that are not the likelihood's."""
        given = priors.checked(self.priors)
        return {name: x for name, x in given.items() if name not in family.learned_priors()}

    def _warn_of_idle_degree_prior(self, remedy: str) -> None:
        if DEGREE in (self.priors or {}):
            warnings.warn(
                f"The degree is not learned, so its prior is idle. {remedy}", stacklevel=5
            )

    def prior_summary(self, X: Table = None, y: Table = None) -> str:
        """Each prior in the user's units, under the name by which ``priors`` sets it.

        The defaults take their sizes from the data. So before a fit, pass the table.
        """
        table = None if X is None else self._training_table(X, y)
        family = self._bayesian.likelihood if table is None else table.likelihood
        with numerics(0):
            named = [*self._named_priors(table), *priors.of_likelihood(family)]
            return Summary(priors.describe_priors(named, self.priors or {}))

    def sample_prior(
        self, X: Table, y: Table = None, num_draws: int = 500, *, random_state: Seed = 0
    ) -> Any:
        """Simulate from the prior of a fit to this table, without fitting. ``y`` sets its units.

        Returns
        -------
        ArviZ data, with the groups ``prior``, ``prior_predictive`` and ``observed_data``
        """
        table, count = self._training_table(X, y), settings.count("num_draws", num_draws)
        with numerics(0):
            model = self._prior_model(table, self._one_degree(settings.degree(self.degree)))
            return model.simulate(count, settings.generator(random_state))

    @staticmethod
    def _one_degree(degree: Degree) -> Degree:
        if isinstance(degree, tuple):
            raise ValueError("This needs one degree, or degree='auto'. Choose either of those.")
        return degree

    def to_numpyro(self) -> NumPyroModel:
        """The fitted model with its data, for a script of your own.

        Returns
        -------
        An object with ``model``, the NumPyro model that ``inference="nuts"`` samples; ``start``,
        for ``init_to_value``; ``latent()`` and ``y``, for a likelihood of your own; and
        ``to_arviz(mcmc)``.
        """
        run = self._bayesian.run
        degree = run.degree if run.degree_error is None else "auto"
        with numerics(0):
            return self._numpyro_model(self._one_degree(degree))
