"""Covariance functions of the inputs.

Kernels add and multiply, with each other and with numbers. They are pytrees, so ``jax.grad`` and
``jax.jit`` see their hyperparameters.

>>> import jax.numpy as jnp
>>> kernel = RBF(2.0) + 0.5 * Linear()
>>> kernel(jnp.zeros((3, 2)), jnp.ones((4, 2))).shape
(3, 4)
"""

from mthol.kernels.base import Constant, Kernel
from mthol.kernels.base import Product as Product
from mthol.kernels.base import Restricted as Restricted
from mthol.kernels.base import Sum as Sum
from mthol.kernels.grouped import Affine as Affine
from mthol.kernels.grouped import DampedDrift as DampedDrift
from mthol.kernels.grouped import Drift as Drift
from mthol.kernels.grouped import Lines as Lines
from mthol.kernels.grouped import Same
from mthol.kernels.grouped import Spanned as Spanned
from mthol.kernels.standard import RBF, Linear, Matern12, Matern32, Matern52, Periodic
from mthol.kernels.standard import Stationary as Stationary

__all__ = [
    "RBF",
    "Constant",
    "Kernel",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "Periodic",
    "Same",
]
