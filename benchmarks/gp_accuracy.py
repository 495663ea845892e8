"""The multi-task GP beside the same GP fitted to each task alone."""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import clone

from mthol import MultiTaskGPClassifier, MultiTaskGPRegressor, datasets
from mthol.experiments.protocol import PROTOCOLS
from mthol.experiments.scores import score


def jura():
    """Cadmium at the validation sites, from the coordinates, with nickel and zinc everywhere."""
    train, test = (replace(d, X=d.X[["metal", "Xloc", "Yloc"]]) for d in datasets.load_jura())
    a, b = (
        train.take(np.isin(train.task, ["Cd", "Ni", "Zn"])),
        test.take(np.isin(test.task, ["Ni", "Zn"])),
    )
    return replace(a, X=pd.concat([a.X, b.X]), y=pd.concat([a.y, b.y])), test.take(
        test.task == "Cd"
    )


def figure(name, model, test):
    if name == "jura":
        return float(np.abs(model.predict(test.X) - test.y).mean())
    return score(PROTOCOLS[name].metric, model, test).overall


STUDIES = {
    "jura": MultiTaskGPRegressor(),
    "sarcos-10": MultiTaskGPRegressor(),
    "sarcos-20": MultiTaskGPRegressor(),
    "sentiment-10": MultiTaskGPClassifier(),
    "school-10": MultiTaskGPRegressor(),
    "landmine-20": MultiTaskGPClassifier(),
    "letters-10": MultiTaskGPClassifier(),
    **{
        f"letters-10-{kind}": MultiTaskGPClassifier(kernel="rbf", approximation=kind)
        for kind in ("auto", "laplace", "least_squares")
    },
}


def scores(study, seed):
    name, *rest = study.split("-")
    train, test = PROTOCOLS[name]._replace(share=int(rest[0]) / 100).split(seed) if rest else jura()
    model = clone(STUDIES[study]).set_params(task_column=train.task_column, progress=False)
    joint = figure(name, model.fit(train.X, train.y), test)
    tasks, sizes = np.unique(test.task, return_counts=True)
    pairs = [(train.take(train.task == t), test.take(test.task == t)) for t in tasks]
    alone = [figure(name, model.fit(a.X, a.y), b) for a, b in pairs]
    return joint, np.average(alone, weights=sizes)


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
