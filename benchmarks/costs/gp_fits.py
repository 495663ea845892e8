"""Whole GP fits with their predictions, beside GPyTorch, GPBoost and scikit-learn."""

import numpy as np
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import mthol
from benchmarks.cases.gp_problems import sarcos_table
from benchmarks.harness.measures import rmse
from benchmarks.harness.processes import in_new_process, in_peer, saved_arrays, timed, wall_timed
from benchmarks.harness.table import Column, memory_column, ratio_column, seconds_column, table
from benchmarks.internals import gradient_count


def time_rbf_fit(path):
    X, Y, new, truth = np.load(path).values()
    model = mthol.MultiTaskGPRegressor(kernel="rbf", progress=False)
    _, fit_seconds = wall_timed(model.fit, X, Y)
    (mean, std), predict_seconds = wall_timed(model.predict, new, return_std=True)
    return {
        "fit": fit_seconds,
        "predict": predict_seconds,
        "log_density": stats.norm.logpdf(truth, mean, std).mean(),
        "mse": np.mean((mean - truth) ** 2),
        "gradients": gradient_count(model),
    }


@table(
    "model",
    seconds_column("seconds to fit"),
    seconds_column("to predict"),
    ratio_column("ratio of whole times"),
    Column("test log density", ".2f"),
    Column("squared error", ".3f"),
    memory_column(),
    Column("gradients"),
    peers=["gpytorch"],
)
def gp_beside_gpytorch(settings):
    """A whole fit on `gaps`, and predictions at 500 other inputs, beside GPyTorch's tutorial."""
    X, Y, kept = sarcos_table(2500)
    inputs = settings.pick(2000, quick=15)
    gappy = np.where(kept, Y[:2000], np.nan)
    with saved_arrays(X=X[:inputs], Y=gappy[:inputs], new=X[2000:], truth=Y[2000:]) as path:
        peer = in_peer(settings.gpytorch, "gpytorch_models.fit_and_predict", path)
        ours = in_new_process(time_rbf_fit, path)
    ratio = (ours["fit"] + ours["predict"]) / (peer["fit"] + peer["predict"])

    def figures(run, ratio):
        return run["fit"], run["predict"], ratio, run["log_density"], run["mse"], run["peak_gb"]

    yield "mthol", *figures(ours, ratio), ours["gradients"]
    yield "GPyTorch", *figures(peer, None), None


def time_matern_fit(path):
    X, y, new = np.load(path).values()

    def fit_and_predict():
        return mthol.MultiTaskGPRegressor(kernel="matern32").fit(X, y).predict(new, return_std=True)

    (mean, std), seconds = timed(fit_and_predict)
    return {"seconds": seconds, "mean": mean, "std": std}


@table(
    "model",
    seconds_column("CPU seconds"),
    Column("RMSE", ".3f"),
    Column("test log density", ".3f"),
    memory_column(),
    peers=["gpboost"],
)
def gp_beside_gpboost(settings):
    """A Matérn 3/2 fit to a random nine tenths of Protein, beside GPBoost's."""
    data = mthol.datasets.load_uci("Protein")
    if settings.quick:
        data = data.take(np.arange(60))
    X = stats.zscore(data.X.to_numpy())
    train = np.random.default_rng(0).random(len(X)) < 0.9
    y = data.y.to_numpy() - data.y[train].mean()
    with saved_arrays(X=X[train], y=y[train], new=X[~train]) as path:
        ours = in_new_process(time_matern_fit, path)
        peer = in_peer(settings.gpboost, "gpboost_models.vecchia", path)
    for label, run in {"mthol": ours, "GPBoost": peer}.items():
        density = stats.norm.logpdf(y[~train], run["mean"], run["std"]).mean()
        yield label, run["seconds"], rmse(run["mean"], y[~train]), density, run["peak_gb"]


def time_conditioning(steps):
    """From 20 rows on, one at a time, with predictions at 100 points after each."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (40, 2))
    new = rng.uniform(-2, 2, (100, 2))
    y = rng.normal(np.sin(X[:, 0]) * X[:, 1], 0.05)
    truth = np.sin(new[:, 0]) * new[:, 1]
    ours = mthol.MultiTaskGPRegressor(progress=False).fit(X[:20], y[:20])
    kernel = 1.0 * kernels.Matern([1.0, 1.0], nu=2.5) + kernels.WhiteKernel(0.1)
    peer = GaussianProcessRegressor(kernel, normalize_y=True)

    def our_step(n):
        return ours.condition(X[[n]], y[[n]]).predict(new, return_std=True)

    def peer_step(n):
        return peer.fit(X[: n + 1], y[: n + 1]).predict(new, return_std=True)

    def figures(step):
        predictions, seconds = zip(*(timed(step, 20 + i) for i in range(steps)), strict=True)
        last_mean, _ = predictions[-1]
        return {"median": np.median(seconds), "sum": sum(seconds), "rmse": rmse(last_mean, truth)}

    return {"ours": figures(our_step), "peer": figures(peer_step)}


@table(
    "figure",
    Column("`condition`", ".2g"),
    Column("a refit of scikit-learn's GP", ".2g"),
    ratio_column("ratio of times"),
)
def condition_wait(settings):
    """`condition` and `predict` from 20 rows to 40, beside refits of scikit-learn's GP."""
    run = in_new_process(time_conditioning, settings.pick(20, quick=2))
    ours = run["ours"]
    peer = run["peer"]
    for key, label in {"median": "the median step", "sum": "all steps, with compiling"}.items():
        yield label, ours[key], peer[key], ours[key] / peer[key]
    yield "RMSE at the end", ours["rmse"], peer["rmse"], None
