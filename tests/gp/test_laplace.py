import jax
import numpy as np
import pytest
from dense_gp import case
from scipy.optimize import minimize
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process import kernels as reference

from mthol.approximate.laplace import log_evidence
from mthol.approximate.latent import Targets
from mthol.gp.distribution.latent import LatentProcess
from mthol.likelihoods import Bernoulli
from mthol.solvers import FITC, PCG, Cholesky

pytestmark = pytest.mark.usefixtures("x64")


def evidence(made, solver, link):
    """A function of the log lengthscales, the log of a factor on B, and a mean."""

    def value(theta):
        gp = made._replace(
            lengthscale=jax.numpy.exp(theta[:2]), B=jax.numpy.exp(theta[2]) * made.B
        ).gp(solver)
        ones = np.ones(len(made.y))
        labels = Targets(Bernoulli(link), 1.0 * (made.y > 0), ones, ones)
        found, _ = log_evidence(
            LatentProcess(gp.solver, gp.covariance, gp.loc + theta[3]), labels, gp.loc
        )
        return found.value, found.converged

    return jax.jit(jax.value_and_grad(value, has_aux=True))


@pytest.mark.parametrize(
    "solver", [Cholesky(), PCG(0), FITC(0, num_inducing=120)], ids=lambda s: type(s).__name__
)
def test_one_task_is_scikit_learns_classifier(solver):
    made = case(m=1)._replace(B=np.eye(1))
    kernel = reference.RBF(made.lengthscale) * reference.ConstantKernel(9.0)
    theirs = GaussianProcessClassifier(kernel, optimizer=None).fit(made.X, made.y > 0)
    expected, slopes = theirs.log_marginal_likelihood(kernel.theta, eval_gradient=True)
    (value, converged), gradient = evidence(made, solver, "logit")(np.append(kernel.theta, 0))
    assert converged
    assert float(value) == pytest.approx(expected, abs=2e-3)
    np.testing.assert_allclose(gradient[:3], slopes, rtol=5e-3)


def dense_probit(made, theta):
    K = made._replace(lengthscale=np.exp(theta[:2]), B=np.exp(theta[2]) * made.B).signal()
    sign, L = np.sign(made.y), np.linalg.cholesky(K + 1e-12 * np.eye(len(K)))

    def parts(u):
        z = sign * (theta[3] + L @ u)
        ratio = np.exp(norm.logpdf(z) - norm.logcdf(z))
        hessian = np.eye(len(u)) + (L.T * ratio * (z + ratio)) @ L
        return u @ u / 2 - norm.logcdf(z).sum(), u - L.T @ (sign * ratio), hessian

    options = {"method": "trust-exact", "jac": True, "options": {"gtol": 1e-10}}
    mode = minimize(lambda u: parts(u)[:2], 0 * sign, hess=lambda u: parts(u)[2], **options)
    return -mode.fun - np.linalg.slogdet(parts(mode.x)[2])[1] / 2


def test_several_tasks_by_pcg_match_a_dense_laplace_and_its_finite_differences():
    made, theta = case("gaps"), np.array([0.1, -0.2, 1.0, 0.4])
    (value, converged), gradient = evidence(made, PCG(0), "probit")(theta)
    assert converged
    assert float(value) == pytest.approx(dense_probit(made, theta), abs=1e-3)
    rises = [
        dense_probit(made, theta + h) - dense_probit(made, theta - h) for h in 1e-3 * np.eye(4)
    ]
    np.testing.assert_allclose(gradient, np.array(rises) / 2e-3, rtol=5e-3)
