"""The damped drift, the solver for shared times, and the backtest, beside dense formulas."""

import jax
import numpy as np
import pytest
from scipy import integrate, stats

from mthol import kernels, solvers
from mthol.gp.covariance.matrix import Covariance
from mthol.gp.covariance.terms import Own, Shared
from mthol.gp.distribution.conditional import Conditional
from mthol.gp.model.fitted.backtest import Backtest

pytestmark = pytest.mark.usefixtures("x64")
TASK, TIME = np.divmod(np.arange(120), 30)
DRIFT = kernels.DampedDrift(4.0, 3.0)


def panel(length=5.0):
    """Four tasks at the same times. The second input differs in every row, and is idle."""
    X = np.column_stack([TIME, np.arange(120.0)])
    shared = (0.02 * DRIFT + kernels.Matern12(length)).on([0])
    loadings = np.array([[1.0, 0.2], [0.8, -0.3], [1.2, 0.0], [0.5, 0.6]])
    terms = Shared(shared, np.ones(()), loadings), Own(DRIFT.on([0]), np.full(4, 0.05))
    return jax.tree.map(jax.numpy.asarray, Covariance(terms, X, TASK, np.full(4, 0.1)))


def draw(seed=0):
    return jax.numpy.linalg.cholesky(panel().dense()) @ np.random.default_rng(seed).normal(size=120)


@pytest.mark.parametrize(("s", "t"), [(5.0, 9.0), (20.0, 20.0), (1.0, 8.0)])
def test_a_damped_drift_is_the_integral_of_its_slope(s, t):
    expected, _ = integrate.dblquad(lambda u, v: np.exp(-abs(u - v) / 4), 3, s, 3, t, epsabs=1e-5)
    assert DRIFT(np.array([[s]]), np.array([[t]])).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("solver", [solvers.Blocks(), solvers.StateSpace()], ids=type)
def test_structured_solvers_are_exact_on_shared_times(solver):
    y, solver = draw(), solver.resolve(panel())

    def dense(length):
        return stats.multivariate_normal(np.zeros(120), panel(length).dense()).logpdf(y)

    value, slope = jax.jit(jax.value_and_grad(lambda x: solver.estimate(panel(x), y).value))(5.0)
    assert value == pytest.approx(dense(5.0))
    assert slope == pytest.approx((dense(5.001) - dense(4.999)) / 0.002, rel=1e-4)
    new = np.array([[7.5, 0], [31, 0], [60, 0]]), np.array([0, 3, 1])
    cross = np.asarray(panel().entries(panel().rows, new))
    weights = np.linalg.solve(panel().dense(), cross)
    expected = y @ weights, panel().variances(new) - (cross * weights).sum(0)
    found = Conditional.of(solver, panel(), y).predict(*new)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_the_backtest_widens_by_as_much_as_the_past_errors_were_too_large():
    def factors(y):
        given_all = Conditional.of(solvers.Cholesky(), panel(), y)
        return Backtest.run(given_all, y, TIME * 1.0, 0).factors

    right, wrong = (np.mean([factors(size * draw(k)) for k in range(8)], 0) for size in (1, 3))
    assert ((right > 1) & (right < 1.7)).all()
    # The prior draws it in from 9.
    assert ((wrong > 4) & (wrong < 10)).all()


def test_a_factor_sets_in_from_the_last_time_and_stops_at_the_farthest_check():
    backtest = Backtest(0, np.array([1.0, 100.0]), np.array([4.0, 16.0]), 8)
    found = backtest.factor_at(np.array([0, 0.5, 1, 10, 100, 1000]))
    np.testing.assert_allclose(found, [1, 2, 4, 8, 16, 16])
