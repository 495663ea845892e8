"""The engines' own records, for tests that work below the estimators."""

import numpy as np

from mthol.gp.model.preset import ColumnRoles, GPPreset
from mthol.gp.model.problem import GPProblem
from mthol.likelihoods import Gaussian
from mthol.linear.preset import LinearPreset
from mthol.rows import Rows


def shrinking_preset(varies):
    """A linear model in which every slope is shrunk, and these differ between the tasks."""
    varies = np.asarray(varies, bool)
    return LinearPreset([], varies, np.zeros_like(varies))


def related_terms(kernel, num_tasks, num_inputs=1):
    """A GP of one related term with this kernel, in tasks whose means are integrated out."""
    task = np.arange(num_tasks).repeat(2)
    rows = Rows.of(np.zeros((len(task), num_inputs)), task, np.arange(len(task)) % 2.0)
    problem = GPProblem.learn(rows, num_tasks, False, "per_task", Gaussian())
    columns = ColumnRoles([str(j) for j in range(num_inputs)])
    return (
        GPPreset.resolve(problem, columns, kernel).terms(problem, columns).with_integrated_means()
    )
