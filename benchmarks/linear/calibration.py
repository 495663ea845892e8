"""Whether the linear model's posterior by NUTS is right, and whether its intervals cover."""

import jax
import numpy as np
import pandas as pd
from scipy import stats

import mthol
from benchmarks import internals
from benchmarks.harness.table import Column, coverage_column, table

# The sites whose first entries are ranked, and their columns.
RANKED = {
    "degree": "degree",
    "intercept_scale": "intercepts' scale",
    "slope_scale": "slopes' scale",
    "slope_spread": "its spread",
    "mu_scale": "`mu`'s scale",
    "noise": "noise",
    "W": "an entry of `W`",
    "mu": "of `mu`",
}
# The tasks, the rows in each, and the items.
DESIGNS = {"6 tasks and 4 items, both with slopes": (6, 8, 4), "3 tasks of 4 effects": (3, 8, 0)}
RANKED_DRAWS = 19


def ranks_of_truth(design, sets, **options):
    """In each set, the truth's rank among evenly spaced draws; and the divergences."""
    tasks, rows, items = design
    rng = np.random.default_rng(0)
    task = np.arange(tasks).repeat(rows)
    item = np.arange(len(task)) % items if items else None
    X = rng.normal(size=(len(task), 3))
    with jax.enable_x64(True):
        truth = internals.draw_from_prior(X, task, item, sets, rng)
    spaced = np.linspace(0, options["num_samples"] - 1, RANKED_DRAWS).astype(int)
    records = []
    for number, y in enumerate(truth["y"]):
        chains = internals.sample_under_prior(X, task, item, y, rng, **options)
        record = {"divergences": chains.statistics["diverging"].sum()}
        for site in RANKED:
            draws = chains.draws[site][0, spaced].reshape(RANKED_DRAWS, -1)[:, 0]
            record[site] = (draws < truth[site][number].flat[0]).sum()
        records.append(record)
    return pd.DataFrame(records)


@table("design", *(Column(title, ".2f") for title in RANKED.values()), Column("divergences"))
def calibration(settings):
    """Simulation-based calibration of NUTS (Talts et al. 2018), with every scale sampled.

    Draw the parameters and the data from the estimators' prior, sample the posterior, and rank the
    truth among the draws. The ranks are uniform if the sampler is right.
    """
    options = settings.chains(num_chains=1, num_warmup=100, num_samples=100, target_accept=0.85)
    for name in settings.cases(DESIGNS):
        ranks = ranks_of_truth(DESIGNS[name], settings.pick(50, quick=2), **options)
        histograms = [np.bincount(ranks[site] // 4, minlength=5) for site in RANKED]
        p_values = [stats.chisquare(counts).pvalue for counts in histograms]
        yield name, *p_values, ranks["divergences"].sum()


def subjects_and_items(rng):
    """An estimator, its rows and the truth, for 30 subjects and 16 items that both have slopes."""
    subject, item = np.indices((30, 16)).reshape(2, -1)
    condition = (subject + item) % 2 - 0.5
    y = 0.3 * condition + rng.normal(size=len(item))
    truth = {}
    for name, level in {"subject": subject, "item": item}.items():
        spreads, correlation = rng.uniform(0.4, 1.2, 2), rng.uniform(-0.7, 0.7)
        covariance = np.outer(spreads, spreads) * [[1, correlation], [correlation, 1]]
        intercept, slope = rng.multivariate_normal([0, 0], covariance, level.max() + 1)[level].T
        y += intercept + slope * condition
        truth[f"sd(intercept | {name})"], truth[f"sd(condition | {name})"] = spreads
        truth[f"cor(intercept, condition | {name})"] = correlation
    model = mthol.MultiTaskRegressor(
        "subject", group_columns=["item"], group_slopes={"item": ["condition"]}
    )
    X = pd.DataFrame({"subject": subject, "item": item, "condition": condition})
    return model, X, y, truth


def binary_clusters(rng):
    """The same for two classes, in 200 clusters of 7 rows whose log odds differ widely."""
    cluster, x = np.arange(200).repeat(7), rng.normal(size=1400)
    y = rng.logistic(x - 1.5 + rng.normal(0, 4.0, 200)[cluster]) > 0
    model = mthol.MultiTaskClassifier("cluster", shared_columns=["x"])
    return model, pd.DataFrame({"cluster": cluster, "x": x}), y, {"sd(intercept | cluster)": 4.0}


SIMULATIONS = {"subjects and items": subjects_and_items, "small binary clusters": binary_clusters}


@table(
    "design",
    Column("intervals"),
    coverage_column("standard deviations"),
    coverage_column("correlations"),
)
def variance_coverage_by_nuts(settings):
    """How often NUTS's 90% intervals for the variance components cover, over 50 sets."""
    options = settings.chains(num_chains=1, num_warmup=100, num_samples=250, target_accept=0.8)
    for name in settings.cases(SIMULATIONS):
        covered = []
        for seed in settings.seeds(50):
            model, X, y, truth = SIMULATIONS[name](np.random.default_rng(seed))
            model.set_params(inference="nuts", progress=False, **options).fit(X, y)
            intervals = model.variance_components().loc[list(truth)]
            covered.append(pd.Series(truth).between(intervals["lower"], intervals["upper"]))
        shares = pd.DataFrame(covered).mean()
        of_kinds = [shares.filter(regex=f"^{kind}").mean() for kind in ("sd", "cor")]
        yield name, len(covered) * len(shares), *of_kinds
