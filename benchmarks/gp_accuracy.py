"""The multi-task GP beside the same GP fitted to each task alone."""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.sparse
from protocol import SETTINGS, error_rate, nmse_per_task
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfTransformer

from mthol import MultiTaskGPClassifier, MultiTaskGPRegressor, datasets


def sentiment(seed):
    """TF-IDF of the tokens that occur in at least two training reviews."""
    parts = datasets.load_sentiment().split(0.1, random_state=seed)
    kept = 1 + np.flatnonzero((parts[0].X[:, 1:] > 0).sum(0) >= 2)
    weights = TfidfTransformer(sublinear_tf=True).fit(parts[0].X[:, kept])
    return [
        replace(d, X=scipy.sparse.hstack([d.X[:, :1], weights.transform(d.X[:, kept])], "csr"))
        for d in parts
    ]


def jura(_):
    """Cadmium at the validation sites, from the coordinates, with nickel and zinc everywhere."""
    train, test = (replace(d, X=d.X[["metal", "Xloc", "Yloc"]]) for d in datasets.load_jura())
    a, b = (
        train.take(np.isin(train.task, ["Cd", "Ni", "Zn"])),
        test.take(np.isin(test.task, ["Ni", "Zn"])),
    )
    return replace(a, X=pd.concat([a.X, b.X]), y=pd.concat([a.y, b.y])), test.take(
        test.task == "Cd"
    )


def absolute_error(model, test):
    return float(np.abs(model.predict(test.X) - test.y).mean())


def sign_error(model, test):
    return float(np.mean((model.predict(test.X) > 0.5) != test.y))


STUDIES = {
    "jura": (jura, MultiTaskGPRegressor(), absolute_error),
    "sarcos-10": (SETTINGS["sarcos"].split, MultiTaskGPRegressor(), nmse_per_task),
    "sarcos-20": (
        replace(SETTINGS["sarcos"], share=0.2).split,
        MultiTaskGPRegressor(),
        nmse_per_task,
    ),
    "letters": (SETTINGS["letters"].split, MultiTaskGPClassifier(kernel="rbf"), error_rate),
    "letters-laplace": (
        SETTINGS["letters"].split,
        MultiTaskGPClassifier(kernel="rbf", approximation="laplace"),
        error_rate,
    ),
    "letters-regression": (
        SETTINGS["letters"].split,
        MultiTaskGPRegressor(kernel="rbf", target_scaling="shared"),
        sign_error,
    ),
    "sentiment": (sentiment, MultiTaskGPClassifier(), error_rate),
}


def scores(name, seed):
    split, model, figure = STUDIES[name]
    train, test = split(seed)
    model = clone(model).set_params(task_column=train.task_column, progress=False)
    joint = figure(model.fit(train.X, train.y), test)
    tasks, sizes = np.unique(test.task, return_counts=True)
    pairs = [(train.take(train.task == t), test.take(test.task == t)) for t in tasks]
    return joint, np.average([figure(model.fit(a.X, a.y), b) for a, b in pairs], weights=sizes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=STUDIES)
    parser.add_argument("--splits", type=int, default=10)
    args = parser.parse_args()
    for name in args.studies:
        found = []
        for seed in range(1 if name == "jura" else args.splits):
            found.append(scores(name, seed))
            print(name, seed, np.round(found[-1], 4), flush=True)
        error = np.std(found, axis=0) / np.sqrt(max(1, len(found) - 1))
        print(
            f"{name}: multi-task and separate {np.mean(found, 0).round(4)} ± {error.round(4)}",
            flush=True,
        )
