"""Tables with a known truth."""

import numpy as np
import pandas as pd


def table(coef, rows, noise=0.3, intercept=0.0, seed=0):
    """A long table with inputs x0, x1, ... and a column "task", from an (m, p) coef."""
    rng = np.random.default_rng(seed)
    m, p = coef.shape
    task = np.repeat(np.arange(m), rows)
    X = rng.normal(size=(len(task), p))
    y = (X * coef[task]).sum(1) + np.broadcast_to(intercept, m)[task]
    y += np.broadcast_to(noise, m)[task] * rng.normal(size=len(task))
    return pd.DataFrame(X, columns=[f"x{j}" for j in range(p)]).assign(task=task), y


def related(m=4, p=3, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=p) + 0.5 * rng.normal(size=(m, p))


def small(seed=0):
    """Four tasks of 20 rows and 3 inputs. Tests that share this shape share compiled code."""
    return table(related(), 20, intercept=[1.0, 2.0, 0.0, -1.0], seed=seed)
