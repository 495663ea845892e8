"""Open a saved model as the estimator that it was."""

import os
from collections.abc import Mapping

from mthol import baselines, estimators, storage
from mthol.estimators.base import Estimator
from mthol.inference.numerics import numerics
from mthol.kernels import Kernel
from mthol.likelihoods import Likelihood

_ESTIMATORS = {
    prefix + name: kind
    for prefix, module in (("", estimators), ("baselines.", baselines))
    for name in module.__all__
    if isinstance(kind := getattr(module, name), type)
}


def _classes(name: str, given: Mapping[str, type] | None, base: type) -> Mapping[str, type]:
    given = {} if given is None else given
    if isinstance(given, Mapping) and all(
        isinstance(kind, type) and issubclass(kind, base) for kind in given.values()
    ):
        return given
    raise TypeError(f"{name} must be a dict of {base.__name__} classes, such as {{'Own': Own}}.")


def _restore(saved: storage.Saved) -> Estimator:
    model = _ESTIMATORS[saved.estimator](**saved.arguments)
    return model._hold(saved.fit)


def load(
    path: str | os.PathLike[str],
    *,
    kernels: Mapping[str, type[Kernel]] | None = None,
    likelihoods: Mapping[str, type[Likelihood]] | None = None,
) -> Estimator:
    """Open a model that was written by ``save``. No code in the file is run.

    Parameters
    ----------
    path : path of a file
    kernels, likelihoods : dict of name to class, optional
        Your own `Kernel` or `Likelihood` classes that the model uses, such as ``{"Daily": Daily}``.
    """
    users_classes = {
        "kernel": _classes("kernels", kernels, Kernel),
        "likelihood": _classes("likelihoods", likelihoods, Likelihood),
    }
    with numerics(0):
        return storage.read(path, users_classes, _restore)
