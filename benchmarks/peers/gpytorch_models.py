"""GPyTorch on the same problems. This runs in the peer's environment, which has no mthol."""

import time
from contextlib import ExitStack

import gpytorch
import numpy as np
import torch
from gpytorch import kernels, likelihoods, settings
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from linear_operator.operators import MaskedLinearOperator

from benchmarks.cases.gp_problems import Case


def _likelihood(case):
    """A function that gives the case's log likelihood, by the peer's best operator for it."""
    m, rbf = len(case.B), kernels.RBFKernel(ard_num_dims=case.X.shape[1])
    rbf.lengthscale = case.lengthscale
    points, point = case.X.unique(dim=0, return_inverse=True)
    if m > 1 and len(points) < len(case.X) / 2:
        kernel = kernels.MultitaskKernel(rbf, m, rank=m)
        tasks, noise = (
            kernel.task_covar_module,
            likelihoods.MultitaskGaussianLikelihood(m, has_global_noise=False),
        )
        noise.task_noises = case.noise
        Y = torch.full((len(points), m), torch.nan).index_put((point, case.task), case.y)
        seen = Y.isfinite().ravel()

        def value():
            whole = noise(MultitaskMultivariateNormal(torch.zeros_like(Y), kernel(points)))
            if seen.all():
                return whole.log_prob(Y)
            kept = MaskedLinearOperator(whole.lazy_covariance_matrix, seen, seen)
            return MultivariateNormal(0 * case.y, kept).log_prob(Y.ravel()[seen])
    else:
        tasks = kernels.IndexKernel(m, rank=m)
        noise = likelihoods.FixedNoiseGaussianLikelihood(case.noise[case.task])

        def value():
            signal = rbf(case.X).mul(tasks(case.task[:, None])) if m > 1 else rbf(case.X)
            return noise(MultivariateNormal(0 * case.y, signal)).log_prob(case.y)

    tasks.var = torch.full((m,), 1e-3)
    tasks.covar_factor.data = torch.linalg.cholesky(case.B - torch.diag(tasks.var.detach()))
    return value


def value_and_gradient(path, tightened, repeats):
    torch.set_default_dtype(torch.float64)
    value = _likelihood(Case(**{k: torch.as_tensor(v) for k, v in np.load(path).items()}))
    runs = {"values": [], "times": []}
    with ExitStack() as stack:
        if tightened:
            stack.enter_context(settings.cg_tolerance(1e-3))
            stack.enter_context(settings.max_preconditioner_size(100))
            stack.enter_context(settings.max_lanczos_quadrature_iterations(100))
        for seed in range(repeats):
            torch.manual_seed(seed)
            begin = time.perf_counter()
            (result := value()).backward()
            runs["times"].append(time.perf_counter() - begin)
            runs["values"].append(result.item())
    return runs


class Tutorial(gpytorch.models.ExactGP):
    """The model of the "Multitask GP Regression" tutorial, with a lengthscale for each input."""

    def __init__(self, X, Y):
        m = Y.shape[1]
        super().__init__(X, Y, likelihoods.MultitaskGaussianLikelihood(m))
        self.means = gpytorch.means.MultitaskMean(gpytorch.means.ConstantMean(), m)
        self.kernel = kernels.MultitaskKernel(kernels.RBFKernel(ard_num_dims=X.shape[1]), m, rank=1)

    def forward(self, X):
        return MultitaskMultivariateNormal(self.means(X), self.kernel(X))


def fit_and_predict(path):
    """The tutorial's 50 steps of Adam at the rate 0.1, and its fast predictive variances."""
    torch.manual_seed(0)
    X, Y, new, truth = (
        torch.as_tensor(x, dtype=torch.get_default_dtype()) for x in np.load(path).values()
    )
    begin, model = time.perf_counter(), Tutorial(X, Y)
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    adam = torch.optim.Adam(model.parameters(), lr=0.1)
    with settings.observation_nan_policy("mask"):
        for _ in range(50):
            adam.zero_grad()
            (-evidence(model(X), Y)).backward()
            adam.step()
        fitted = time.perf_counter()
        with torch.no_grad(), settings.fast_pred_var():
            predicted = model.likelihood(model.eval()(new))
            normal = torch.distributions.Normal(predicted.mean, predicted.stddev)
    return {
        "fit": fitted - begin,
        "predict": time.perf_counter() - fitted,
        "log_density": normal.log_prob(truth).mean().item(),
        "mse": ((normal.mean - truth) ** 2).mean().item(),
    }
