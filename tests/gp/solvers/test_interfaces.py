"""What the rest of the package may ask of a solver or a preconditioner."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from dense_gp import case, relative_error

from mthol import kernels, solvers
from mthol.gp.preconditioners.base import Preconditioner
from mthol.linalg.woodbury import Diagonal, Woodbury

pytestmark = pytest.mark.usefixtures("x64")


def test_the_attributes_are_those_in_the_docs():
    def having(attribute):
        names = set(solvers.__all__) - {"SolverWarning"}
        return {name for name in names if getattr(getattr(solvers, name)(), attribute)}

    assert having("is_dense") == {"Cholesky"}
    assert having("is_stochastic") == {"PCG"}
    assert having("is_approximate") == {"PCG", "VAR", "FITC", "PITC"}
    assert having("is_direct") == (direct := {"Cholesky", "Blocks", "StateSpace"})
    assert having("keeps_covariance") == {"Auto", "Kronecker", "PCG", *direct}
    assert having("is_automatic") == {"Auto"}


def test_with_key_fills_only_a_missing_key():
    for kind in solvers.Auto, solvers.PCG, solvers.VAR:
        assert (kind().with_key(1).key, kind(0).with_key(1).key) == (1, 0)
    assert vars(solvers.Cholesky().with_key(1)) == {}


def test_a_new_preconditioner_is_one_method():
    class Exact(Preconditioner):
        def build(self, covariance, matvec, key):
            return Woodbury.of(jnp.asarray(root), Diagonal(covariance.noise))

    made = case(n=12)
    root = np.linalg.cholesky(made.signal())
    solved = made.gp(solvers.PCG(0, preconditioner=Exact())).solve(made.y)
    assert solved.iterations == 1
    assert relative_error(solved.x, np.linalg.solve(made.matrix, made.y)) < 1e-9


def test_a_kernel_refuses_one_sparse_side():
    with pytest.raises(ValueError, match="Make both sparse"):
        kernels.Linear()(scipy.sparse.eye_array(2), np.eye(2))
