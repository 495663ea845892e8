"""Between a model's parts and JSON. Only the types that are listed here can come out of a file."""

import dataclasses
import datetime
import decimal
import os
import uuid
import zoneinfo
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
import optax
import pandas as pd
import scipy.sparse
from jax.sharding import Mesh

from mthol import kernels, likelihoods, preconditioners, solvers
from mthol.distributions.frechet import Frechet
from mthol.linalg.sparse import Source, SparseRows
from mthol.trees import AnyArray, Node

#: The user's classes, by their role and their name.
Own = Mapping[str, Mapping[str, type]]
_ROLES = {"kernel": kernels.Kernel, "likelihood": likelihoods.Likelihood}
_DISTRIBUTIONS = {
    x.__name__: x for x in (dist.LogNormal, dist.HalfNormal, dist.HalfCauchy, Frechet)
}


def _exported(module: ModuleType, *more: str) -> dict[str, type]:
    found = {name: getattr(module, name) for name in (*module.__all__, *more)}
    return {
        f"{module.__name__.removeprefix('mthol.')}.{name}": kind
        for name, kind in found.items()
        if isinstance(kind, type) and issubclass(kind, Node) and kind is not kernels.Kernel
    }


#: The objects that a user can pass or read, under their names in the file.
PUBLIC: dict[str, type] = {
    **_exported(kernels, "Sum", "Product", "Restricted", "Lines", "Spanned", "Drift"),
    **_exported(solvers),
    **_exported(preconditioners),
    **{
        f"likelihoods.{k}": kind for k, kind in (likelihoods.NAMED | likelihoods.OF_CLASSES).items()
    },
}
_NAMES = {kind: name for name, kind in PUBLIC.items()}
_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
#: Stands where an optax optimiser was: it is code, and only a new fit would use it.
UNSAVED_OPTIMIZER = "an optax optimiser that was not saved"


def _timestamp(text: str, zone: str | None) -> pd.Timestamp:
    return pd.Timestamp(text) if zone is None else pd.Timestamp(text).tz_convert(zone)


def _zone(time: datetime.datetime) -> str | None:
    return time.tzinfo.key if isinstance(time.tzinfo, zoneinfo.ZoneInfo) else None


def _generator(state: dict[str, Any]) -> np.random.Generator:
    name = _GENERATORS[_GENERATORS.index(state["bit_generator"])]
    bits = getattr(np.random, name)()
    bits.state = state
    return np.random.Generator(bits)


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    found = np.random.RandomState(_generator(state).bit_generator)
    found.set_state(state)
    return found


def _csr(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: tuple[int, int]
) -> scipy.sparse.csr_array:
    matrix = scipy.sparse.csr_array((data, indices, indptr), shape)
    matrix.check_format(full_check=True)
    return matrix


def _objects(items: list[object], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


# For each name in the file: the type, its parts, and the way back. The first match wins.
_VALUES: dict[str, tuple[type, Callable[..., object], Callable[..., object]]] = {
    "scalar": (np.generic, lambda x: [np.asarray(x)], lambda x: x[()]),
    "float": (float, lambda x: [repr(x)], float),
    "tuple": (tuple, list, lambda *items: items),
    "range": (range, lambda x: [x.start, x.stop, x.step], range),
    "dict": (dict, lambda x: [list(pair) for pair in x.items()], lambda *pairs: dict(pairs)),
    "objects": (np.ndarray, lambda x: [list(x.flat), x.shape], _objects),
    "series": (pd.Series, lambda x: [x.to_numpy(), x.index.to_numpy()], pd.Series),
    "index": (pd.Index, lambda x: [x.to_numpy()], pd.Index),
    "sparse": (scipy.sparse.csr_array, lambda x: [x.data, x.indices, x.indptr, x.shape], _csr),
    "sparse_rows": (
        SparseRows,
        lambda x: [x.index, x.squares, x.source.matrix, x.source.keep],
        lambda index, squares, *source: SparseRows(index, squares, Source(*source)),
    ),
    "time": (datetime.datetime, lambda x: [x.isoformat(), _zone(x)], _timestamp),
    "date": (datetime.date, lambda x: [x.isoformat()], datetime.date.fromisoformat),
    "clock": (datetime.time, lambda x: [x.isoformat()], datetime.time.fromisoformat),
    "duration": (datetime.timedelta, lambda x: [pd.Timedelta(x).value], pd.Timedelta),
    "period": (pd.Period, lambda x: [str(x), x.freqstr], pd.Period),
    "interval": (pd.Interval, lambda x: [x.left, x.right, x.closed], pd.Interval),
    "decimal": (decimal.Decimal, lambda x: [str(x)], decimal.Decimal),
    "uuid": (uuid.UUID, lambda x: [str(x)], uuid.UUID),
    "bytes": (bytes, lambda x: [x.hex()], bytes.fromhex),
    "generator": (np.random.Generator, lambda x: [x.bit_generator.state], _generator),
    "random_state": (np.random.RandomState, lambda x: [x.get_state(legacy=False)], _random_state),
}


class MissingClass(ValueError):
    """The file is sound, but it needs a class that only its author can give."""


def fields_of(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


class Encoder:
    """``keep(array)`` stores an array and returns its name."""

    def __init__(self, keep: Callable[[np.ndarray], str]) -> None:
        self._keep, self._kept = keep, dict[int, tuple[AnyArray, dict[str, object]]]()
        self._own: dict[tuple[str, str], type] = {}

    def _array(self, x: AnyArray) -> dict[str, object]:
        if id(x) not in self._kept:
            values = np.asarray(x)
            # The layout in memory decides the order of sums, and so a prediction's last digit.
            order = np.argsort([-abs(s) for s in values.strides], kind="stable").astype(int)
            name = self._keep(values.transpose(order).copy())
            self._kept[id(x)] = x, {"type": "array", "file": name, "axes": order.argsort().tolist()}
        return self._kept[id(x)][1]

    def named(self, values: Mapping[str, object]) -> dict[str, object]:
        return {name: self(value) for name, value in values.items()}

    def __call__(self, x: Any) -> object:
        kind = type(x)
        if x is None or kind in (bool, int, str) or (kind is float and np.isfinite(x)):
            return x
        if kind is list:
            return [self(item) for item in x]
        if isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
            key = [jax.random.key_data(x), str(jax.random.key_impl(x))]
            return {"type": "key", "parts": self(key)}
        if isinstance(x, np.ndarray | jax.Array) and x.dtype != object:
            return self._array(x)
        if kind is dict and all(type(key) is str for key in x):
            return {"type": "record", "fields": self.named(x)}
        role = next((name for name, base in _ROLES.items() if isinstance(x, base)), None)
        if kind in _NAMES or role:
            fields = self.named({name: getattr(x, name) for name in fields_of(kind)})
            if kind in _NAMES:
                return {"type": _NAMES[kind], "fields": fields}
            if self._own.setdefault((str(role), kind.__name__), kind) is not kind:
                raise TypeError(f"Two {role} classes are named {kind.__name__}. Rename one.")
            return {"type": f"own_{role}", "name": kind.__name__, "fields": fields}
        if _DISTRIBUTIONS.get(kind.__name__) is kind:
            fields = self.named({name: getattr(x, name) for name in x.arg_constraints})
            return {"type": "distribution", "name": kind.__name__, "fields": fields}
        if isinstance(x, optax.GradientTransformation):
            return UNSAVED_OPTIMIZER
        if isinstance(x, Mesh | os.PathLike):
            return None if isinstance(x, Mesh) else os.fspath(x)
        for name, (known, parts, _) in _VALUES.items():
            if isinstance(x, known):
                return {"type": name, "parts": self(parts(x))}
        raise TypeError(
            f"A {kind.__name__} ({x!r:.60}) cannot be saved. As a label, convert it to text or a "
            "number before the fit."
        )


class Decoder:
    """``read(name)`` gives a stored array. Types that start as one of ``records`` become dicts."""

    def __init__(
        self, read: Callable[[str], np.ndarray], own: Own, records: tuple[str, ...] = ()
    ) -> None:
        self._read, self._own, self._records = read, own, ("record", *records)

    def named(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self(value) for name, value in values.items()}

    def _own_object(self, role: str, name: str, fields: dict[str, object]) -> Node:
        if (kind := self._own[role].get(name)) is None:
            raise MissingClass(
                f"This model uses the {role} {name!r}, whose code is not in the file. In Python, "
                f"pass its class: mthol.load(path, {role}s={{{name!r}: the_class}})."
            )
        if set(wanted := fields_of(kind)) != set(fields):
            raise MissingClass(
                f"The saved {role} {name!r} has the fields {sorted(fields)}, but the class given "
                f"has {sorted(wanted)}. Pass the class that the model was fitted with."
            )
        blank: Node = object.__new__(kind)
        return blank._replace(**fields)

    def __call__(self, x: Any) -> Any:
        if not isinstance(x, dict):
            return [self(item) for item in x] if isinstance(x, list) else x
        kind = x["type"]
        if kind == "array":
            return self._read(x["file"]).transpose(x["axes"])
        if kind == "key":
            data, method = self(x["parts"])
            return jax.random.wrap_key_data(data, impl=method)
        if kind in _VALUES:
            return _VALUES[kind][2](*self(x["parts"]))
        fields = self.named(x["fields"])
        if kind.startswith(self._records):
            return fields
        if kind.startswith("own_"):
            return self._own_object(kind.removeprefix("own_"), x["name"], fields)
        return (_DISTRIBUTIONS[x["name"]] if kind == "distribution" else PUBLIC[kind])(**fields)
