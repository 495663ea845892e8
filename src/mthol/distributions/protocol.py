"""Where NumPyro's own parts need help with these distributions: empty batches, and refusals."""

from collections.abc import Callable
from functools import wraps
from typing import NoReturn

from jax import Array
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.transforms import Transform

NO_LOC_SCALE = (
    "LocScaleReparam does not apply to the high-order prior: it rescales entry by entry, and the "
    "prior has one scale for a whole matrix. Use mthol.reparameterize(model, site)."
)


class _RealArray(constraints.independent):
    """NumPyro's own constraint reshapes to ``(..., -1)``, which an empty batch cannot take."""

    def __call__(self, x: Array) -> Array:
        return self.base_constraint(x).all(tuple(range(-self.event_dim, 0)))


@biject_to.register(_RealArray)
def _identity(constraint: _RealArray) -> Transform:
    return biject_to(constraints.independent(constraints.real, constraint.event_dim))


real_vector = _RealArray(constraints.real, 1)
real_matrix = _RealArray(constraints.real, 2)


def refused(reason: str) -> property:
    """An attribute that ``LocScaleReparam`` asks for, and that says why it is absent."""

    def refuse(_: object) -> NoReturn:
        raise AttributeError(reason)

    return property(refuse, doc=reason)


def refusing_loc_scale(init: Callable[..., None]) -> Callable[..., None]:
    """Explain the failure when ``LocScaleReparam`` rebuilds a prior from ``loc`` and ``scale``."""

    @wraps(init)
    def checked(self: object, *args: object, **kwargs: object) -> None:
        if not args and "num_rows" not in kwargs and kwargs.keys() >= {"loc", "scale"}:
            raise TypeError(f"{type(self).__name__} was given no shape. {NO_LOC_SCALE}")
        init(self, *args, **kwargs)

    return checked
