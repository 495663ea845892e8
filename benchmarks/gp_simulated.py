"""The default GP on unrelated tasks, beside a GP for each; and an emulator of 100 inputs."""

import numpy as np
import pandas as pd

from mthol import MultiTaskGPRegressor


def unrelated(seed, tasks=5, rows=30):
    """Each task is a wave in a direction, and at a speed, of its own. The ratio of the RMSEs."""
    rng = np.random.default_rng(seed)
    speed = rng.normal(size=(tasks, 2)) * rng.lognormal(0, 0.5, (tasks, 1))
    task, x = np.arange(tasks * 230) % tasks, rng.uniform(-2, 2, (tasks * 230, 2))
    f = np.sin((x * speed[task]).sum(1) + rng.uniform(0, 6, tasks)[task])
    X, y = pd.DataFrame(x).assign(task=task).rename(columns=str), f + 0.1 * rng.normal(size=len(f))
    seen, model = np.arange(len(f)) < tasks * rows, MultiTaskGPRegressor("task", progress=False)

    def errors(chosen):
        model.fit(X[chosen & seen], y[chosen & seen])
        return model.predict(X[chosen & ~seen]) - f[chosen & ~seen]

    alone = np.concatenate([errors(task == t) for t in range(tasks)])
    return np.sqrt(np.mean(errors(task >= 0) ** 2) / np.mean(alone**2))


def emulator(dependent, runs=100):
    """Ten outputs without noise. They mix three functions, and may each add their own."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (runs + 200, 100))
    parts = np.c_[np.sin(2 * X[:, 0]) + X[:, 1], X[:, 2] * X[:, 3], np.exp(X[:, 4]) - X[:, 5]]
    Y = parts @ rng.normal(size=(3, 10))
    Y += (not dependent) * np.sin(X[:, :6] @ rng.normal(size=(6, 10)) / 2)
    model = MultiTaskGPRegressor(progress=False).fit(X[:runs], Y[:runs])
    return model.converged_, model.score(X[runs:], Y[runs:])


if __name__ == "__main__":
    print("Unrelated tasks:", np.round([unrelated(seed) for seed in range(6)], 2), flush=True)
    for dependent in (False, True):
        print("Emulator: converged {}, test R² {:.4f}".format(*emulator(dependent)), flush=True)
