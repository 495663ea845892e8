"""Between a model's parts and JSON. Only the types that are listed here can come out of a file."""

import dataclasses
import datetime
import decimal
import os
import uuid
import zoneinfo
from collections.abc import Callable, Mapping
from inspect import signature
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
from mthol.distributions.log_range import LogRange
from mthol.distributions.rescaled import Rescaled
from mthol.gp.model import terms
from mthol.linalg.sparse import HostMatrix, SparseRows
from mthol.storage.frechet import Frechet
from mthol.trees import AnyArray, Node

#: The user's classes, by their role and their name.
UsersClasses = Mapping[str, Mapping[str, type]]
_ROLES = {"kernel": kernels.Kernel, "likelihood": likelihoods.Likelihood}
_PRIORS = "Beta Cauchy Chi2 Exponential FoldedDistribution Gamma HalfCauchy HalfNormal InverseGamma"
_PRIORS += " LogNormal Normal Pareto StudentT Uniform Weibull ExpandedDistribution"
_DISTRIBUTIONS = {name: getattr(dist, name) for name in _PRIORS.split()}
_DISTRIBUTIONS |= {x.__name__: x for x in (Frechet, LogRange, Rescaled)}


def _exported(module: ModuleType, *more: str) -> dict[str, type]:
    exported = {name: getattr(module, name) for name in (*module.__all__, *more)}
    return {
        f"{module.__name__.removeprefix('mthol.')}.{name}": kind
        for name, kind in exported.items()
        if isinstance(kind, type) and issubclass(kind, Node) and kind is not kernels.Kernel
    }


#: The objects that a user can pass or read, under their names in the file.
PUBLIC: dict[str, type] = {
    **_exported(kernels, "Sum", "Product", "Restricted", "Lines", "Spanned", "Drift", "Affine"),
    "kernels.DampedDrift": kernels.DampedDrift,
    "likelihoods.log_gaussian": likelihoods.LogGaussian,
    **{f"terms.{name}": kind for name, kind in terms.KERNELS.items()},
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
    random_state = np.random.RandomState(_generator(state).bit_generator)
    random_state.set_state(state)
    return random_state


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
        lambda index, squares, *source: SparseRows(index, squares, HostMatrix(*source)),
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


def stored_fields(kind: type) -> dict[str, str]:
    """The fields of a kernel, a solver or a likelihood, by their keys in the file."""
    return {x.metadata.get("saved_as", x.name): x.name for x in dataclasses.fields(kind)}


class Encoder:
    """``keep(array, place)`` stores an array and returns its name. A *place* is a path of keys."""

    def __init__(self, keep: Callable[[np.ndarray, str], str]) -> None:
        self._keep = keep
        # By each array's id. The array is held too, so that its id is not given to another.
        self._kept: dict[int, tuple[AnyArray, dict[str, object]]] = {}
        self._users_classes: dict[tuple[str, str], type] = {}

    def _array(self, x: AnyArray, place: str) -> dict[str, object]:
        if id(x) not in self._kept:
            values = np.asarray(x)
            # The layout in memory decides the order of sums, and so a prediction's last digit.
            order = np.argsort([-abs(s) for s in values.strides], kind="stable").astype(int)
            name = self._keep(values.transpose(order).copy(), place)
            self._kept[id(x)] = x, {"type": "array", "file": name, "axes": order.argsort().tolist()}
        return self._kept[id(x)][1]

    def named(self, values: Mapping[str, object], place: str) -> dict[str, object]:
        return {name: self(value, f"{place}.{name}") for name, value in values.items()}

    def _object(self, x: Node, role: str | None, place: str) -> dict[str, object]:
        """One of mthol's own, or else a user's in this role."""
        kind = type(x)
        values = {key: getattr(x, field) for key, field in stored_fields(kind).items()}
        if kind in _NAMES:
            return {"type": _NAMES[kind], "fields": self.named(values, place)}
        if self._users_classes.setdefault((str(role), kind.__name__), kind) is not kind:
            raise TypeError(f"Two {role} classes are named {kind.__name__}. Rename one.")
        return {"type": f"own_{role}", "name": kind.__name__, "fields": self.named(values, place)}

    def __call__(self, x: Any, place: str = "") -> object:
        kind = type(x)
        if x is None or kind in (bool, int, str) or (kind is float and np.isfinite(x)):
            return x
        if kind is list:
            return [self(item, place) for item in x]
        if isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
            key = [jax.random.key_data(x), str(jax.random.key_impl(x))]
            return {"type": "key", "parts": self(key, place)}
        if isinstance(x, np.ndarray | jax.Array) and x.dtype != object:
            return self._array(x, place)
        if kind is dict and all(type(key) is str for key in x):
            return {"type": "record", "fields": self.named(x, place)}
        role = next((name for name, base in _ROLES.items() if isinstance(x, base)), None)
        if kind in _NAMES or role:
            return self._object(x, role, place)
        if _DISTRIBUTIONS.get(kind.__name__) is kind:
            names = [name for name in signature(kind).parameters if name != "validate_args"]
            fields = self.named({name: getattr(x, name) for name in names}, place)
            return {"type": "distribution", "name": kind.__name__, "fields": fields}
        if isinstance(x, dist.Distribution):
            raise TypeError(f"A {kind.__name__} prior cannot be saved. These can: {_PRIORS}.")
        if isinstance(x, optax.GradientTransformation):
            return UNSAVED_OPTIMIZER
        if isinstance(x, Mesh | os.PathLike):
            return None if isinstance(x, Mesh) else os.fspath(x)
        for name, (known, parts, _) in _VALUES.items():
            if isinstance(x, known):
                return {"type": name, "parts": self(parts(x), place)}
        raise TypeError(
            f"A {kind.__name__} ({x!r:.60}) cannot be saved. As a label, convert it to text or a "
            "number before the fit."
        )


@dataclasses.dataclass(frozen=True)
class Decoder:
    #: From a name to the stored array.
    read: Callable[[str], np.ndarray]
    users_classes: UsersClasses
    #: For an earlier format: how its other types of record start, and its objects' other keys.
    records: tuple[str, ...] = ()
    renamed: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def named(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self(value) for name, value in values.items()}

    def _arguments(self, kind: type, values: dict[str, object]) -> dict[str, object]:
        """The values under the names of the class's fields. An unknown key stays as it is."""
        fields = stored_fields(kind)
        return {
            fields.get(key) or fields.get(self.renamed.get(key, ""), key): value
            for key, value in values.items()
        }

    def _users_object(self, role: str, name: str, values: dict[str, object]) -> Node:
        kind = self.users_classes[role].get(name)
        if kind is None:
            raise MissingClass(
                f"This model uses the {role} {name!r}, whose code is not in the file. In Python, "
                f"pass its class: mthol.load(path, {role}s={{{name!r}: the_class}})."
            )
        arguments, wanted = self._arguments(kind, values), stored_fields(kind).values()
        if set(wanted) != set(arguments):
            raise MissingClass(
                f"The saved {role} {name!r} has the fields {sorted(values)}, but the class given "
                f"has {sorted(wanted)}. Pass the class that the model was fitted with."
            )
        blank: Node = object.__new__(kind)
        return blank._replace(**arguments)

    def __call__(self, x: Any) -> Any:
        if not isinstance(x, dict):
            return [self(item) for item in x] if isinstance(x, list) else x
        kind = x["type"]
        if kind == "array":
            return self.read(x["file"]).transpose(x["axes"])
        if kind == "key":
            data, method = self(x["parts"])
            return jax.random.wrap_key_data(data, impl=method)
        if kind in _VALUES:
            _, _, rebuild = _VALUES[kind]
            return rebuild(*self(x["parts"]))
        values = self.named(x["fields"])
        if kind.startswith(("record", *self.records)):
            return values
        if kind.startswith("own_"):
            return self._users_object(kind.removeprefix("own_"), x["name"], values)
        if kind == "distribution":
            return _DISTRIBUTIONS[x["name"]](**values)
        return PUBLIC[kind](**self._arguments(PUBLIC[kind], values))
