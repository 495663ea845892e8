"""statsforecast on the same series. This runs in the peer's environment, which has no mthol."""

import time

import numpy as np
from statsforecast import models


def forecasts(path, horizon, season):
    """For each model: its 5%, 50% and 95% quantiles for each column alone, and its CPU seconds."""
    [past] = np.load(path).values()
    seasonal = models.AutoETS, models.AutoARIMA, models.AutoTheta, models.SeasonalNaive
    rivals = [kind(season_length=season) for kind in seasonal] + [models.RandomWalkWithDrift()]
    results = {}
    for model in rivals:
        begin = time.process_time()
        found = [model.forecast(y[~np.isnan(y)], horizon, level=[90]) for y in past.T]
        quantiles = [np.transpose([x[key] for x in found]) for key in ("lo-90", "mean", "hi-90")]
        results[model.alias] = {"quantiles": quantiles, "seconds": time.process_time() - begin}
    return {"models": results}
