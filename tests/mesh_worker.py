"""One process of the mesh tests. Usage: JOB FOLDER [PORT PROCESS]; without a port, two devices."""

import json
import os
import sys

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec


def values(mesh):
    """For each layout: the value and the gradient; and what the program keeps on this device."""
    from dense_gp import case

    from mthol.solvers import PCG

    found = {}
    for layout in ("distinct", "gaps"):
        made = case(layout, 121 if layout == "distinct" else 123)
        estimate, gradient = jax.device_get(made.value_and_gradient(PCG(0, mesh=mesh)))
        found[layout] = np.concatenate([[estimate.value], *map(np.ravel, gradient)]).tolist()
    return found


def own_rows(mesh):
    """The value when each process supplies only its half of the rows."""
    from dense_gp import case

    from mthol.solvers import PCG

    made, sharding = case(), NamedSharding(mesh, PartitionSpec("rows"))
    halves = (np.split(x, 2)[jax.process_index()] for x in (made.X, made.task, made.y))
    X, task, y = (jax.make_array_from_process_local_data(sharding, half) for half in halves)
    value = made._replace(X=X, task=task).gp(PCG(0, mesh=mesh)).log_prob(y)
    return {"value": float(value), "rows": [len(shard.data) for shard in X.addressable_shards]}


def memory(mesh):
    from mthol import MultiTaskGP, kernels, solvers
    from mthol.preconditioners import PivotedCholesky

    solver = solvers.PCG(0, mesh=mesh, preconditioner=PivotedCholesky(256), mixed_precision=False)

    def value(X):
        gp = MultiTaskGP(kernels.RBF(), X, np.zeros(len(X), int), np.eye(1), 0.1, solver=solver)
        return gp.estimate(X[:, 0]).value

    return jax.jit(value).lower(np.zeros((100_000, 2))).compile().memory_analysis().temp_size_in_bytes


def fit(mesh, folder, die_after=None):
    from dense_gp import case

    from mthol import MultiTaskGPRegressor, solvers
    from mthol.inference import gp_map

    calls, step = [], gp_map._step

    def counted(*args):
        calls.append(1)
        if len(calls) == die_after:
            os.kill(os.getpid(), 9)
        return step(*args)

    gp_map._step, made = counted, case(m=1)
    model = MultiTaskGPRegressor(kernel="rbf", solver=solvers.PCG(mesh=mesh), checkpoint=folder)
    mean, std = model.fit(made.X, made.y).predict(made.X[:4], return_std=True)
    steps = len(model._run.search.seconds)
    return {"mean": mean.tolist(), "std": std.tolist(), "calls": len(calls), "steps": steps, "converged": model.converged_}


if __name__ == "__main__":
    job, folder, *cluster = sys.argv[1:]
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        jax.distributed.initialize(
            address,
            2,
            int(cluster[1]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
            heartbeat_timeout_seconds=30,
        )
    else:
        jax.config.update("jax_num_cpu_devices", 2)
    mesh = jax.make_mesh((2,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))
    if job == "devices":
        result = values(jax.make_mesh((2,), ("any",))) | {"memory": memory(mesh)}
    elif job == "die":
        result = fit(mesh, folder, 7 if jax.process_index() else None)
    else:
        result = fit(mesh, folder) | own_rows(mesh) | values(mesh)
    print(json.dumps(result))
