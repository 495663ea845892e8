"""NUTS on School beside Bambi. Both get standardised inputs, every core and a cold start."""

import time

import mthol
from benchmarks.cases.school import judge_draws, standardized_split
from benchmarks.harness.measures import nuts_diagnostics
from benchmarks.harness.processes import in_new_process, in_peer
from benchmarks.harness.table import Column, seconds_column, table


def sample_school(options):
    """By default, 4 chains of 2,500 steps, of which the first 500 are warm-up."""
    start = time.perf_counter()
    train, test, X, X_test = standardized_split()
    model = mthol.MultiTaskRegressor("school", degree="auto", inference="nuts", progress=False)
    model.set_params(**options).fit(X.assign(school=train.task), train.y)
    seconds = time.perf_counter() - start
    draws = model.to_arviz(pointwise=False)["posterior"]
    parts = (draws[name].values for name in ("coef", "intercept", "noise"))
    divergences = nuts_diagnostics(model)["divergences"]
    return {"seconds": seconds, "divergences": divergences, **judge_draws(*parts, test, X_test)}


@table(
    "model",
    seconds_column(),
    Column("smallest bulk ESS of a school's coefficients"),
    Column("effective draws a second, as a ratio", ".2g"),
    Column("test log density a row", ".3f"),
    Column("divergences"),
    peers=["bambi"],
)
def nuts_beside_bambi(settings):
    """Effective draws a second on one split of School, beside Bambi's."""
    ours = in_new_process(sample_school, settings.chains())
    peer = in_peer(settings.bambi, "bambi_model.sample_school")
    peer_rate = peer["ess"] / peer["seconds"]
    for label, run in {"mthol": ours, "Bambi": peer}.items():
        ratio = run["ess"] / run["seconds"] / peer_rate
        yield label, run["seconds"], run["ess"], ratio, run["log_density"], run["divergences"]
