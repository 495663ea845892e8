"""What an estimator's other arguments say of its groupings."""

import warnings
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np

from mthol.arrays import Integers, Mask
from mthol.estimators.base import Estimator
from mthol.gp.model.preset import TERM_KEYS
from mthol.tables.groups import GroupContext, group_members
from mthol.tables.schema import Schema


def _listed(columns: Any) -> list[Hashable]:
    return [] if columns is None else [columns] if np.ndim(columns) == 0 else list(columns)


def _slope_columns(model: Estimator) -> dict[Hashable, list[Hashable]]:
    slopes = getattr(model, "group_slopes", None)
    if slopes is not None and not isinstance(slopes, Mapping):
        raise ValueError(
            "group_slopes must map groupings to the inputs in which their levels have slopes, such "
            f"as {{'item': ['condition']}}; not {slopes!r}."
        )
    return {grouping: _listed(columns) for grouping, columns in (slopes or {}).items()}


def slope_masks(model: Estimator, schema: Schema) -> list[Mask]:
    """For each of the schema's groupings, the encoded inputs that ``group_slopes`` gives it."""
    members = partial(group_members, names=schema.columns, task_column=None)
    groupings = list(map(set, members(model.group_columns)))
    masks = [np.zeros(len(schema.input_names), bool) for _ in schema.groups]
    for grouping, columns in _slope_columns(model).items():
        [named] = map(set, members([grouping], argument="group_slopes"))
        if named == {schema.task_column}:
            raise ValueError(
                f"group_slopes names the task column, {grouping!r}. The tasks have a slope in "
                "every input but the shared_columns already, so remove it."
            )
        if named not in groupings:
            raise ValueError(
                f"group_slopes names {grouping!r}, which is not in group_columns. Add it there."
            )
        for mask, kept in zip(masks, schema.groups, strict=True):
            if set(kept.columns) == named:
                mask |= schema.mask("group_slopes", columns)
    return masks


def warn_of_lost_slopes(schema: Schema, wanted: list[Mask], given: list[Integers]) -> None:
    """Of each column whose slope a grouping was to have, if no level shows any change in it.

    ``given`` has the positions of the encoded inputs that each one got.
    """
    for grouping, asked, kept in zip(schema.groups, wanted, given, strict=True):
        for column in schema.inputs if asked.any() else ():
            its_inputs = schema.mask("group_slopes", [column.name])
            if (its_inputs & asked).any() and not its_inputs[kept].any():
                warnings.warn(
                    f"{column.name!r} is constant within each level of {grouping.name!r}, so those "
                    "levels cannot have slopes in it. Remove it from group_slopes. Until then it "
                    "is left out.",
                    stacklevel=5,
                )


def group_context(model: Estimator, learns_noise: bool = False) -> GroupContext:
    """``learns_noise`` is whether the targets have a noise, of which no part is given by row."""
    arguments = model.get_params(deep=False)
    shared, time = arguments.get("shared_columns"), arguments.get("time_column")
    inputs = [("shared_columns", name) for name in _listed(shared)]
    inputs += [("group_slopes", name) for names in _slope_columns(model).values() for name in names]
    if time is not None:
        inputs.append(("time_column", time))
    kernel, fixed = arguments.get("kernel"), arguments.get("fixed")
    terms = set(kernel) if isinstance(kernel, Mapping) else set()
    held = set(fixed) if isinstance(fixed, Mapping) else set()
    has_kernel = bool(terms - set(TERM_KEYS))
    is_held = any(str(name).startswith("group_") for name in held)
    return GroupContext(inputs, learns_noise and "noise" not in held, has_kernel or is_held)
