"""One split of School with standardised inputs, and how draws of its coefficients are judged."""

import numpy as np
from scipy import special, stats

from benchmarks.cases import published


def full_rank_columns(data):
    """The inputs that are not a combination of a constant and the inputs before them."""
    X = data.X.drop(columns=data.task_column)
    kept = []
    for name in X:
        if np.linalg.matrix_rank(X[[*kept, name]].assign(constant=1.0)) == len(kept) + 2:
            kept.append(name)
    return kept


def standardized_split():
    """The training and the test rows, and then the standardised inputs of each."""
    train, test = published.split("school", 0)
    names = full_rank_columns(train)
    mean = train.X[names].mean()
    std = train.X[names].std()
    return train, test, (train.X[names] - mean) / std, ((test.X[names] - mean) / std).to_numpy()


def judge_draws(coef, intercept, noise, test, X):
    """From ``(chains, draws, schools, ...)`` draws: the smallest bulk ESS and the test density."""
    import arviz as az

    effects = np.concatenate([coef, intercept[..., None]], axis=-1)
    ess = az.ess(az.convert_to_dataset(effects))["x"].min()
    effects = np.concatenate(effects)[::4]
    noise = np.concatenate(noise)[::4]
    total = 0.0
    for i, school in enumerate(np.unique(test.task)):
        rows = test.task == school
        mean = effects[:, i, :-1] @ X[rows].T + effects[:, i, -1:]
        by_draw = stats.norm.logpdf(test.y[rows].to_numpy(), mean, noise[:, i, None])
        total += special.logsumexp(by_draw, axis=0, b=1 / len(by_draw)).sum()
    return {"ess": float(ess), "log_density": total / len(X)}
