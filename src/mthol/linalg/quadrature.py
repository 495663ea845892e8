"""The logistic function as a mixture of probits, whose Gaussian integrals are closed."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import kstwobign

# A logistic variable is a normal one scaled by twice a Kolmogorov variable. This is a quadrature
# over that scale.
PROBIT_SCALES = np.geomspace(0.6, 7.0, 12)
PROBIT_LOG_WEIGHTS = np.log(kstwobign.pdf(PROBIT_SCALES / 2) * PROBIT_SCALES)
PROBIT_LOG_WEIGHTS -= logsumexp(PROBIT_LOG_WEIGHTS)
