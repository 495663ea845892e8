"""How well landmine's task correlations find its two kinds of terrain (fields 1-15 and 16-29)."""

import argparse

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from sklearn.metrics import roc_auc_score

import mthol
from mthol.experiments.protocol import PROTOCOLS


def scores(correlation):
    """The AUC for telling same-terrain pairs from others, and the fields that clustering places."""
    bare, pairs = correlation.index > 15, np.triu_indices(len(correlation), 1)
    values = correlation.to_numpy()[pairs]
    second = hierarchy.fcluster(hierarchy.linkage(1 - values, "average"), 2, "maxclust") == 2
    return {
        "pair AUC": roc_auc_score((bare[:, None] == bare)[pairs], values),
        "fields right": max((second == bare).sum(), (second != bare).sum()),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inference", default="map", choices=["map", "nuts"])
    inference = parser.parse_args().inference
    rows = {}
    parts = {"all rows": mthol.datasets.load_landmine(), "20%": PROTOCOLS["landmine"].split(0)[0]}
    for name, data in parts.items():
        model = mthol.MultiTaskClassifier("field", inference=inference).fit(data.X, data.y)
        for deviations in (False, True):
            for order in (1, 2):
                correlation = model.task_correlation(order, deviations=deviations)
                rows[name, deviations, order] = scores(correlation)
    print(pd.DataFrame(rows).T.rename_axis(["rows", "deviations", "order"]).round(3))
