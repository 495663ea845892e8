"""The types of what fitting sets on an estimator, from `Fit.attributes`.

They are in plain base classes because a dataclass would take its own annotations for arguments.
"""

import pandas as pd

from mthol.arrays import Floats, Labels
from mthol.kernels import Kernel
from mthol.likelihoods import Likelihood


class Fitted:
    tasks_: Labels
    input_names_: Labels
    feature_names_in_: Labels
    n_features_in_: int
    converged_: bool


class FittedLinear:
    coef_: Floats
    intercept_: Floats


class FittedKernel:
    kernel_: Kernel
    seasons_: tuple[float, ...]


class FittedBayesian:
    likelihood_: Likelihood
    noise_: Floats
    degree_: float
    degree_scores_: pd.Series
