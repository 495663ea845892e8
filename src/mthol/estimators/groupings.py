"""What an estimator's other arguments say of its groupings."""

from collections.abc import Mapping

import numpy as np

from mthol.estimators.base import Estimator
from mthol.gp.model.preset import TERM_KEYS
from mthol.tables.groups import GroupContext


def group_context(model: Estimator, learns_noise: bool = False) -> GroupContext:
    """``learns_noise`` is whether the targets have a noise, of which no part is given by row."""
    arguments = model.get_params(deep=False)
    shared, time = arguments.get("shared_columns"), arguments.get("time_column")
    shared = [] if shared is None else [shared] if np.ndim(shared) == 0 else list(shared)
    inputs = [("shared_columns", name) for name in shared]
    if time is not None:
        inputs.append(("time_column", time))
    kernel, fixed = arguments.get("kernel"), arguments.get("fixed")
    terms = set(kernel) if isinstance(kernel, Mapping) else set()
    held = set(fixed) if isinstance(fixed, Mapping) else set()
    has_kernel = bool(terms - set(TERM_KEYS))
    is_held = any(str(name).startswith("group_") for name in held)
    return GroupContext(inputs, learns_noise and "noise" not in held, has_kernel or is_held)
