"""Estimators that are linear in the inputs, or in the components of a kernel map."""

from abc import abstractmethod
from typing import Any

import numpy as np

from mthol.estimators.base import Fitted, TableEstimator
from mthol.linear.kernel_map import KernelMap
from mthol.linear.posterior import Tasks
from mthol.linear.two_level import Floats
from mthol.tables.schema import Rows, Schema


class MappedEstimator(TableEstimator):
    kernel: Any
    num_components: int | None
    standardize: bool
    _map: KernelMap | None

    @abstractmethod
    def _fit_linear(self, schema: Schema, rows: Rows, alike: bool) -> Fitted:
        """Fit to dense rows. With ``alike``, their columns must keep their relative sizes."""

    @property
    def _takes_sparse(self) -> bool:
        return self.kernel is not None

    def _fit(self, schema: Schema, rows: Rows) -> Fitted:
        found, names = None, {}
        if self.kernel is not None:
            found = KernelMap.start(self.kernel, rows, bool(self.standardize))
            found = found.on(rows.X, self.num_components)
            rows = rows._replace(X=found.apply(rows.X))
            names = {"input_names_": np.array(found.names, object)}
        fitted = self._fit_linear(schema, rows, found is not None or not self.standardize)
        fitted.attributes.update(names, _map=found)
        return fitted

    def _read(self, X: Any) -> tuple[Floats, Tasks, tuple[int, ...]]:
        inputs, task, shape = super()._read(X)
        return inputs if self._map is None else self._map.apply(inputs), task, shape
