"""GPBoost on the same problems. This runs in the peer's environment, which has no mthol."""

import time

import gpboost
import numpy as np


def random_intercepts(path):
    X, groups, y, train = np.load(path).values()
    begin = time.process_time()
    model = gpboost.GPModel(group_data=groups[train])
    model.fit(y[train], X=X[train])
    predicted = model.predict(X_pred=X[~train], group_data_pred=groups[~train], predict_var=True)
    return {
        "loss": np.mean((predicted["mu"] - y[~train]) ** 2),
        "seconds": time.process_time() - begin,
    }


def vecchia(path):
    X, y, new = np.load(path).values()
    begin = time.process_time()
    options = {"cov_function": "matern_ard", "cov_fct_shape": 1.5, "gp_approx": "vecchia"}
    model = gpboost.GPModel(gp_coords=X, **options)
    model.fit(y)
    predicted = model.predict(gp_coords_pred=new, predict_var=True)
    seconds = time.process_time() - begin
    return {"seconds": seconds, "mean": predicted["mu"], "std": predicted["var"] ** 0.5}
