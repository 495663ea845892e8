"""The one place that knows ArviZ. It hides the differences between 0.23 and 1.x."""

import warnings
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mthol.arrays import Floats, Labels
from mthol.inference.diagnostics import r_hat_and_ess
from mthol.version import __version__


def _arviz() -> ModuleType:
    with warnings.catch_warnings():
        # ArviZ 0.23 announces 1.0 once a day.
        warnings.simplefilter("ignore", FutureWarning)
        import arviz
    return arviz


def _coordinate(labels: ArrayLike) -> Labels:
    """Labels that NetCDF can hold: numbers as they are, and the rest as distinct text."""
    labels = np.asarray(labels)
    if labels.dtype.kind in "iuf":
        return labels
    text = [str(label) for label in labels]
    return np.array(text if len(set(text)) == len(text) else [repr(label) for label in labels])


def from_groups(
    groups: Mapping[str, Mapping[str, np.ndarray]],
    coords: Mapping[str, ArrayLike],
    dims: dict[str, list[str]],
    attrs: Mapping[str, str | int | float],
    log_prior: Mapping[str, Floats] | None = None,
) -> Any:
    """An ``InferenceData`` under ArviZ 0.23, and a ``DataTree`` under 1.x."""
    az = _arviz()
    options = {"coords": {k: _coordinate(v) for k, v in coords.items()}, "dims": dims}
    is_old = az.__version__.startswith("0.")
    data = az.from_dict(**groups, **options) if is_old else az.from_dict(groups, **options)
    # Its variables have the posterior's names, and none of their axes.
    if log_prior and is_old:
        data.add_groups(log_prior=az.dict_to_dataset(log_prior))
    elif log_prior:
        data["log_prior"] = az.dict_to_dataset(log_prior)
    attrs = {"inference_library": "mthol", "inference_library_version": __version__, **attrs}
    data.attrs.update(attrs)
    if "posterior" in groups:
        data["posterior"].attrs.update(attrs)
    return data


class LeaveOneOut(NamedTuple):
    """Each row's PSIS-LOO log density and Pareto k, the highest k to trust, and p_loo."""

    pointwise: Floats
    pareto_k: Floats
    good_k: float
    parameters: float


def leave_one_out(log_likelihood: Floats) -> LeaveOneOut:
    """PSIS-LOO from ``(chains, draws, rows)`` log likelihoods. The caller reports a high k."""
    size = log_likelihood[..., 0].size
    some = log_likelihood[..., :: max(1, log_likelihood.shape[-1] // 100)]
    efficiency = float(np.nanmean(r_hat_and_ess(some)[1])) / size
    groups = {"posterior": {"lp": log_likelihood.sum(-1)}, "log_likelihood": {"y": log_likelihood}}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter")
        result = _arviz().loo(from_groups(groups, {}, {}, {}), pointwise=True, reff=efficiency)
    old = hasattr(result, "loo_i")
    pointwise, parameters = (result.loo_i, result.p_loo) if old else (result.elpd_i, result.p)
    pareto_k = np.asarray(result.pareto_k)
    return LeaveOneOut(np.asarray(pointwise), pareto_k, float(result.good_k), float(parameters))
