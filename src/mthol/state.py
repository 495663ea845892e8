"""Between records and nested plain data, guided by the records' annotations.

A record is a named tuple or a dataclass, and its state is a dict of its fields. The state names no
class, so classes are free to move and change their names; the fields' names are the saved format.
"""

import dataclasses
from types import UnionType
from typing import TypeVar, cast, get_args, get_origin, get_type_hints

from mthol.trees import Node

State = dict[str, object]
T = TypeVar("T")


def _fields(kind: object) -> tuple[str, ...]:
    """A record's fields. Kernels, solvers and likelihoods are public, and are kept as they are."""
    if not isinstance(kind, type) or issubclass(kind, Node):
        return ()
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", ())


def to_state(value: object) -> object:
    if fields := _fields(type(value)):
        return {name: to_state(getattr(value, name)) for name in fields}
    return list(map(to_state, value)) if isinstance(value, list) else value


def _rebuilt(kind: object, state: object) -> object:
    options = get_args(kind) if isinstance(kind, UnionType) else (kind,)
    if state is None and type(None) in options:
        return None
    if lists := [option for option in options if get_origin(option) is list]:
        return [_rebuilt(get_args(lists[0])[0], item) for item in cast(list, state)]
    if not (records := list(filter(_fields, options))):
        return state
    # Of several kinds of record, it is the one with those fields.
    record = max(records, key=lambda option: len(set(_fields(option)) & set(cast(State, state))))
    return from_state(record, cast(State, state))


def from_state(kind: type[T], state: State) -> T:
    """A field that the state lacks takes its default, and one that it adds is an error."""
    hints = get_type_hints(kind)
    return kind(**{name: _rebuilt(hints[name], value) for name, value in state.items()})
