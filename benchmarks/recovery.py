"""Coefficient error against the best linear unbiased predictor, which knows the true prior."""

import numpy as np
import pandas as pd

import mthol

TASKS, ROWS = 100, 10


def error_over_blup(inputs, degree, spread, seeds):
    """The ratio of squared errors, with unit noise and slopes of this standard deviation."""
    ours = best = 0.0
    for seed in seeds:
        rng = np.random.default_rng(seed)
        mu = rng.normal(size=inputs)
        coef = mu + spread * rng.normal(size=(TASKS, inputs))
        X = rng.normal(size=(TASKS, ROWS, inputs))
        y = X @ coef[..., None] + rng.normal(size=(TASKS, ROWS, 1))
        gram = X.mT @ X + np.eye(inputs) / spread**2
        blup = mu + np.linalg.solve(gram, X.mT @ (y - X @ mu[:, None]))[..., 0]
        table = np.column_stack([np.repeat(np.arange(TASKS), ROWS), X.reshape(-1, inputs)])
        model = mthol.MultiTaskRegressor(0, degree=degree).fit(table, y.ravel())
        ours += np.sum((model.coef_ - coef) ** 2)
        best += np.sum((blup - coef) ** 2)
    return ours / best


if __name__ == "__main__":
    ratios = {
        (spread, inputs): {t: error_over_blup(inputs, t, spread, range(10)) for t in (1, 2, 3)}
        for spread in (0.25, 0.5, 1.0)
        for inputs in (1, 2, 5)
    }
    print(pd.DataFrame(ratios).T.rename_axis(["spread", "inputs"]).add_prefix("degree ").round(3))
