"""One process of the mesh tests. Usage: JOB FOLDER [PORT PROCESS]; without a port, two devices."""

import json
import os
import sys

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec


def values(mesh):
    """On shared inputs that do not divide evenly: the value, the gradient and some predictions."""
    from dense_gp import case

    from mthol.solvers import PCG

    made, solver = case("gaps", 123), PCG(0, mesh=mesh)
    estimate, gradient = made.value_and_gradient(solver)
    predicted = made.gp(solver).condition(made.y).predict(made.X[:4], made.task[:4])
    return np.concatenate([[estimate.value], *map(np.ravel, gradient), *predicted]).tolist()


def own_rows(mesh):
    """On distinct inputs, of which each process supplies only its half: the value and gradient."""
    from dense_gp import case

    from mthol.solvers import PCG

    def value(parameters, X, task, y):
        return made._replace(X=X, task=task, **parameters).gp(PCG(0, mesh=mesh)).estimate(y).value

    made = case()
    rows = made.X, made.task, made.y
    if mesh is not None:
        sharding = NamedSharding(mesh, PartitionSpec("rows"))
        halves = (np.split(x, 2)[jax.process_index()] for x in rows)
        rows = [jax.make_array_from_process_local_data(sharding, half) for half in halves]
        assert [len(shard.data) for shard in rows[0].addressable_shards] == [60]
    parameters = {name: getattr(made, name) for name in ("lengthscale", "B", "noise")}
    found = jax.device_get(jax.jit(jax.value_and_grad(value))(parameters, *rows))
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(found)]).tolist()


def memory(mesh):
    from mthol import MultiTaskGP, kernels, solvers
    from mthol.preconditioners import PivotedCholesky

    solver = solvers.PCG(0, mesh=mesh, preconditioner=PivotedCholesky(256), mixed_precision=False)

    def value(X):
        gp = MultiTaskGP(kernels.RBF(), X, np.zeros(len(X), int), np.eye(1), 0.1, solver=solver)
        return gp.estimate(X[:, 0]).value

    return (
        jax.jit(value).lower(np.zeros((100_000, 2))).compile().memory_analysis().temp_size_in_bytes
    )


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
    steps = len(model.fit(made.X, made.y)._run.gradients)
    return {"noise": model.noise_[0], "resumed": len(calls) < steps, "converged": model.converged_}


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
        result = {"values": values(jax.make_mesh((2,), ("any",))), "memory": memory(mesh)}
    elif job == "die":
        result = fit(mesh, folder, 7 if jax.process_index() else None)
    else:
        result = fit(mesh, folder) | {"values": own_rows(mesh)}
    print(json.dumps(result))
