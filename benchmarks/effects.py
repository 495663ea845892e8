"""The bias and the coverage of `population_effects`, over the simulated studies of `designs.py`.

With `--rscript`, the same tables are fitted in R, which needs lmerTest, glmmTMB and ordinal.
`--change` switches off one of the two rules that keep the effects unbiased.
"""

import argparse
import io
import subprocess
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from designs import DESIGNS

from mthol.linear.problem import Problem


def estimates(design, seeds, **options):
    """The effect's mean and the ends of its 90% interval, for each seed."""
    fits = (design.fit(seed, **options) for seed in seeds)
    return pd.DataFrame([fit.population_effects().loc[design.effect] for fit in fits])


def peer_estimates(design, seeds, rscript):
    tables = pd.concat(design.table(seed).assign(seed=seed) for seed in seeds)
    covariates = " + ".join(["1", *tables.filter(regex=r"^z\d").columns])
    formula = design.formula.replace("COVARIATES", covariates)
    command = [rscript, Path(__file__).with_suffix(".R"), formula, design.family, design.effect]
    text = subprocess.check_output(command, input=tables.to_csv(index=False), text=True)
    return pd.read_csv(io.StringIO(text))


def judged(table, truth):
    """The bias and its standard error, in standard deviations of the estimate; the coverage.

    A fit that gives no interval is counted apart.
    """
    failed, table = table.isna().any(axis=1).sum(), table.dropna()
    spread = table["mean"].std()
    covered = (table["lower"] <= truth) & (truth <= table["upper"])
    return {
        "mean": table["mean"].mean(),
        "bias": (table["mean"].mean() - truth) / spread,
        "error": 1 / np.sqrt(len(table)),
        "spread": spread,
        "coverage": covered.mean(),
        "failed": failed,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(DESIGNS))
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--rscript", help="the path of Rscript")
    parser.add_argument("--peer-only", action="store_true")
    parser.add_argument("--change", choices=["shrunk", "weighted"])
    args = parser.parse_args()
    options = {"task_weights": "noise"} if args.change == "weighted" else {}
    if args.change == "shrunk":
        mock.patch.object(Problem, "with_flat_priors", lambda problem, _: problem).start()
    warnings.simplefilter("ignore")
    for name in args.names:
        design, seeds, tables = DESIGNS[name], range(args.seeds), {}
        if not args.peer_only:
            tables["mthol"] = estimates(design, seeds, **options)
        if args.rscript:
            tables["peer"] = peer_estimates(design, seeds, args.rscript)
        for who, table in tables.items():
            figures = "  ".join(f"{k} {x:.3f}" for k, x in judged(table, design.truth).items())
            print(f"{name:<32}{who:<7}truth {design.truth:g}  {figures}", flush=True)
