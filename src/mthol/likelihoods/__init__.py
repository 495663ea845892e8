"""The families of targets. Subclass `Likelihood` for one of your own."""

import mthol.distributions  # noqa: F401 (loads NumPyro safely, so it must come first)
from mthol.likelihoods.base import Likelihood
from mthol.likelihoods.bernoulli import Bernoulli
from mthol.likelihoods.beta import Beta
from mthol.likelihoods.beta_binomial import BetaBinomial
from mthol.likelihoods.binomial import Binomial
from mthol.likelihoods.categorical import Categorical
from mthol.likelihoods.classes import Classes
from mthol.likelihoods.gamma import Gamma
from mthol.likelihoods.gaussian import Gaussian
from mthol.likelihoods.log_gaussian import LogGaussian
from mthol.likelihoods.lognormal import LogNormal
from mthol.likelihoods.negative_binomial import NegativeBinomial
from mthol.likelihoods.ordinal import Ordinal
from mthol.likelihoods.poisson import Poisson
from mthol.likelihoods.student_t import StudentT
from mthol.likelihoods.zero_inflated import ZeroInflatedNegativeBinomial, ZeroInflatedPoisson

__all__ = [
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Gamma",
    "Gaussian",
    "Likelihood",
    "LogNormal",
    "NegativeBinomial",
    "Poisson",
    "StudentT",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
]

#: The regressors' families, by the names that ``likelihood=`` and saved models give them.
NAMED: dict[str, type[Likelihood]] = {
    "gaussian": Gaussian,
    "student_t": StudentT,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "binomial": Binomial,
    "gamma": Gamma,
    "lognormal": LogNormal,
    "beta": Beta,
    "beta_binomial": BetaBinomial,
    "zero_inflated_poisson": ZeroInflatedPoisson,
    "zero_inflated_negative_binomial": ZeroInflatedNegativeBinomial,
}
#: The classifiers', by their names in saved models.
OF_CLASSES: dict[str, type[Likelihood]] = {
    "bernoulli": Bernoulli,
    "ordinal": Ordinal,
    "categorical": Categorical,
}


def for_targets(choice: object) -> Likelihood:
    """The family that a regressor's ``likelihood`` stands for."""
    if isinstance(choice, LogGaussian):
        raise ValueError("For a GP's fit to logarithms, set target_scaling='log', not likelihood.")
    if isinstance(choice, Likelihood):
        choice.require_valid()
        return choice
    if isinstance(choice, str) and choice in NAMED:
        return NAMED[choice]()
    raise ValueError(
        f"likelihood must be one of {', '.join(map(repr, NAMED))}, or an instance of "
        f"mthol.likelihoods.Likelihood; not {choice!r}. For classes, use a classifier."
    )


def for_classes(counts: list[float], ordered: bool = False, link: str = "logit") -> Classes:
    """The family of a classifier whose classes have these numbers of rows."""
    if len(counts) == 2:
        return Bernoulli(link)
    if ordered:
        # The cut point nearest the median is the best known, so it makes the steadiest anchor.
        cuts = range(len(counts) - 1)
        anchor = min(cuts, key=lambda k: abs(sum(counts[: k + 1]) - sum(counts) / 2))
        return Ordinal(len(counts), anchor, link)
    if link != "logit":
        raise ValueError(
            f"{len(counts)} classes in no order take link='logit' (the softmax), not {link!r}. "
            "Leave link out, or set ordered=True."
        )
    return Categorical(len(counts))
