"""Simulated studies with known variance components, in tables like those of `designs`."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

import mthol
from benchmarks.cases.designs import observed
from benchmarks.internals import without


class Spreads(NamedTuple):
    """Each grouping has the standard deviations of its intercept, and then of slopes in `x0`, ….

    Any two effects of a level have the same ``correlation``. The ``items`` are crossed with the
    tasks, at random. Every input has a population slope of 1, and one at least is there.
    """

    tasks: int
    rows: int
    of_tasks: tuple[float, ...]
    family: str = "gaussian"
    intercept: float = 0.0
    correlation: float = 0.0
    items: int = 0
    of_items: tuple[float, ...] = ()

    @property
    def inputs(self):
        return [f"x{k}" for k in range(max(len(self.of_tasks), len(self.of_items), 2) - 1)]

    @property
    def groupings(self):
        return {"id": self.of_tasks} | ({"item": self.of_items} if self.items else {})

    @property
    def truth(self):
        """By the names of `variance_components`, but for the noise."""
        components = {}
        for grouping, spreads in self.groupings.items():
            names = ["intercept", *self.inputs][: len(spreads)]
            for name, spread in zip(names, spreads, strict=True):
                components[f"sd({name} | {grouping})"] = spread
            for first, second in combinations(names, 2):
                components[f"cor({first}, {second} | {grouping})"] = self.correlation
        return pd.Series(components)

    def table(self, seed):
        rng = np.random.default_rng([23, seed])
        size = self.tasks * self.rows
        X = rng.normal(size=(size, len(self.inputs)))
        table = pd.DataFrame(X, columns=self.inputs).assign(id=np.arange(size) // self.rows)
        if self.items:
            table["item"] = rng.permutation(size) % self.items
        design = np.column_stack([np.ones(size), X])
        latent = self.intercept + X.sum(1)
        for grouping, spreads in self.groupings.items():
            count = len(spreads)
            correlations = np.where(np.eye(count), 1.0, self.correlation)
            normal = rng.normal(size=(table[grouping].max() + 1, count))
            effects = spreads * (normal @ np.linalg.cholesky(correlations).T)
            latent += (design[:, :count] * effects[table[grouping]]).sum(1)
        return observed(rng, table, latent, self.family)

    def fit(self, seed, rules_off=()):
        options = {"shared_columns": self.inputs[len(self.of_tasks) - 1 :] or None}
        if self.items:
            options["group_columns"] = ["item"]
        if len(self.of_items) > 1:
            options["group_slopes"] = {"item": self.inputs[: len(self.of_items) - 1]}
        if self.family in ("bernoulli", "ordinal"):
            model = mthol.MultiTaskClassifier("id", ordered=self.family == "ordinal", **options)
        else:
            model = mthol.MultiTaskRegressor("id", likelihood=self.family, **options)
        table = self.table(seed)
        model = without(model.set_params(progress=False), *rules_off)
        return model.fit(table.drop(columns="y"), table["y"])


NORMAL = {
    "an intercept": Spreads(30, 5, (0.7,)),
    "an intercept, 6 tasks": Spreads(6, 10, (0.7,)),
    "an intercept, 2 rows a task": Spreads(100, 2, (0.7,)),
    "a slope": Spreads(30, 8, (1.0, 0.5), correlation=0.5),
    "a slope, 8 tasks": Spreads(8, 12, (1.0, 0.5), correlation=0.5),
    "a slope, 2 rows a task": Spreads(150, 2, (1.0, 0.5), correlation=0.5),
    "unlike slopes": Spreads(40, 15, (1.0, 2.0, 0.5, 0.15), correlation=0.3),
    "items": Spreads(30, 12, (0.7,), items=15, of_items=(0.5,)),
    "items with slopes": Spreads(
        30, 12, (0.7, 0.4), correlation=0.3, items=15, of_items=(0.5, 0.4)
    ),
    "12 effects, 8 tasks": Spreads(8, 40, (1.0, *[0.5] * 11), correlation=0.3),
    "12 effects, 60 tasks": Spreads(60, 20, (1.0, *[0.5] * 11), correlation=0.3),
}
SMALL_LEVELS = {
    "two classes, a spread of 4": Spreads(200, 7, (4.0,), "bernoulli", -1.5),
    "two classes, a spread of 1": Spreads(100, 5, (1.0,), "bernoulli"),
    "two classes, 2 rows a task": Spreads(300, 2, (2.0,), "bernoulli"),
    "rare events": Spreads(200, 10, (2.0,), "bernoulli", -5.0),
    "two classes, a slope": Spreads(150, 8, (3.0, 1.0), "bernoulli", -1.0, 0.3),
    "two classes, items": Spreads(150, 6, (3.0,), "bernoulli", -1.0, items=20, of_items=(1.0,)),
    "small counts": Spreads(150, 3, (1.5,), "poisson", -2.5),
    "ordered classes": Spreads(60, 4, (4.0,), "ordinal"),
}
