"""The means to say, key by key, how a private record is stored.

A *state* is nested dicts and lists, whose leaves `mthol.storage.codec` can write.
"""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

FileState = dict[str, Any]


class FileLayout(Protocol):
    def write(self, value: Any) -> Any:
        """The value's state."""

    def read(self, state: Any) -> Any:
        """The value again."""

    def paths(self) -> Iterator[str]:
        """The dotted path of every key that a state may have."""


#: The name of a record's field, with its layout if it holds further records.
StoredField = str | tuple[str, FileLayout]


class _AsItIs:
    def write(self, value: Any) -> Any:
        return value

    def read(self, state: Any) -> Any:
        return state

    def paths(self) -> Iterator[str]:
        return iter(())


def fields(**by_key: StoredField) -> dict[str, StoredField]:
    """Arguments of `Stored` that several records have in common."""
    return by_key


class Stored:
    """A record, or None. ``key="field"`` stores that field of it under that key.

    ``key=("field", layout)`` stores a field that holds further records. A key that a file lacks
    gives the field its default, and an unknown key is an error.
    """

    def __init__(self, kind: Callable[..., object], /, **by_key: StoredField) -> None:
        self.kind = kind
        self.fields: dict[str, tuple[str, FileLayout]] = {
            key: (field, _AsItIs()) if isinstance(field, str) else field
            for key, field in by_key.items()
        }

    def write(self, value: Any) -> FileState | None:
        if value is None:
            return None
        return {
            key: layout.write(getattr(value, field)) for key, (field, layout) in self.fields.items()
        }

    def read(self, state: FileState | None) -> Any:
        if state is None:
            return None
        arguments = {}
        for key, inner in state.items():
            field, layout = self.fields[key]
            arguments[field] = layout.read(inner)
        return self.kind(**arguments)

    def paths(self) -> Iterator[str]:
        for key, (_, layout) in self.fields.items():
            yield key
            yield from (f"{key}.{inner}" for inner in layout.paths())


class ListOf:
    """A list of values with one layout, or None."""

    def __init__(self, layout: FileLayout) -> None:
        self.layout = layout

    def write(self, value: Any) -> list[Any] | None:
        return None if value is None else [self.layout.write(item) for item in value]

    def read(self, state: list[Any] | None) -> Any:
        return None if state is None else [self.layout.read(item) for item in state]

    def paths(self) -> Iterator[str]:
        return self.layout.paths()


class DictOf:
    """Values with one layout, under names that depend on the model."""

    def __init__(self, layout: FileLayout) -> None:
        self.layout = layout

    def write(self, value: Any) -> FileState:
        return {name: self.layout.write(item) for name, item in value.items()}

    def read(self, state: FileState) -> Any:
        return {name: self.layout.read(item) for name, item in state.items()}

    def paths(self) -> Iterator[str]:
        yield "*"
        yield from (f"*.{key}" for key in self.layout.paths())


class OneOf:
    """One of several kinds of record, named by the key "kind", or else the first.

    Other values stay as they are.
    """

    def __init__(self, **kinds: Stored) -> None:
        self.kinds = kinds

    def write(self, value: Any) -> Any:
        for name, layout in self.kinds.items():
            if type(value) is layout.kind:
                return {"kind": name, **(layout.write(value) or {})}
        return value

    def read(self, state: Any) -> Any:
        if not isinstance(state, dict):
            return state
        record = dict(state)
        return self.kinds[record.pop("kind", next(iter(self.kinds)))].read(record)

    def paths(self) -> Iterator[str]:
        yield "kind"
        for layout in self.kinds.values():
            yield from layout.paths()
