"""One process of the mesh tests. Usage: JOB FOLDER [PORT PROCESS]; without a port, two devices."""

import json
import os
import re
import sys
from pathlib import Path

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec


def values(mesh):
    """On shared inputs that do not divide evenly: the value, the gradient and some predictions."""
    from dense_gp import case

    from mthol.solvers import PCG

    made, solver = case("gaps", 123), PCG(0, mesh=mesh)
    estimate, gradient = made.value_and_gradient(solver)
    predicted = made.gp(solver).condition(made.y).predict(made.X[:4], made.task[:4])
    return np.concatenate([[estimate.value], *map(np.ravel, gradient), *predicted]).tolist()


@jax.jit
def _summed(solver, theta):
    from dense_gp import case

    from mthol import MultiTaskGP, kernels

    def value(theta):
        terms = [kernels.RBF(theta[0]), kernels.Matern32(theta[1]), kernels.Linear(theta[2])]
        gp = MultiTaskGP(terms, *made[:2], [made.B, np.ones(3), 1.0], theta[3], solver=solver)
        return gp.estimate(made.y).value

    made = case(n=61)
    return jax.value_and_grad(value)(theta)


def summed(solver):
    """A sum on rows that do not divide evenly: the value and the gradient."""
    value, gradient = _summed(solver, np.array([1.0, 0.7, 2.0, 0.2]))
    return [float(value), *gradient.tolist()]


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


def recipe():
    """Run the page's code, and fit once more with its mesh as the current one."""
    page = (Path(__file__).parent.parent / "docs/scaling.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    X, y, mthol = names["X"], names["y"], names["mthol"]
    with jax.set_mesh(names["mesh"]):
        model = mthol.MultiTaskGPRegressor(2, kernel="rbf", solver=names["solver"]).fit(X, y)
        predicted = model.predict(X)
    found = X, y, names["predicted"], predicted, names["log_density"]
    return [np.asarray(x).tolist() for x in found]


def lower_on_every_mesh():
    """Divided arrays on either kind of axis, with and without a current mesh."""
    from dense_gp import case

    from mthol.solvers import FITC, PCG

    def everything(solver, X, task, y):
        def gp(lengthscale):
            return made._replace(X=X, task=task, lengthscale=lengthscale).gp(solver)

        slope = jax.grad(lambda lengthscale: gp(lengthscale).log_prob(y))(made.lengthscale)
        return slope, gp(made.lengthscale).condition(y).predict(X, task)

    made = case(n=24)
    explicit = jax.make_mesh((2,), ("rows",), axis_types=(AxisType.Explicit,))
    automatic = jax.make_mesh((1, 2), ("a", "b"), axis_types=(AxisType.Auto,) * 2)
    for mesh, current, solver in [
        (explicit, None, PCG(0, mesh=explicit)),
        (explicit, None, PCG(0)),
        (explicit, None, FITC(0)),
        (explicit, explicit, None),
        (automatic, automatic, PCG(0, mesh=explicit)),
    ]:
        divided = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
        rows = jax.device_put((made.X, made.task, made.y), divided)
        with jax.set_mesh(current):
            jax.jit(everything).lower(solver, *rows)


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
    from mthol.estimators.base import fit_of
    from mthol.inference import search

    calls, step = [], search.descend

    def counted(*args):
        calls.append(1)
        if len(calls) == die_after:
            os.kill(os.getpid(), 9)
        return step(*args)

    search.descend, made = counted, case(m=1)
    model = MultiTaskGPRegressor(kernel="rbf", solver=solvers.PCG(mesh=mesh), checkpoint=folder)
    steps = len(fit_of(model.fit(made.X, made.y)).run.gradients)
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
            # The survivor of a death waits this long before it ends.
            heartbeat_timeout_seconds=10 if job == "die" else 30,
        )
    else:
        jax.config.update("jax_num_cpu_devices", 2)
    mesh = jax.make_mesh((2,), ("rows",), axis_types=(AxisType.Auto,))
    if job == "devices":
        result = {"values": values(jax.make_mesh((2,), ("any",))), "memory": memory(mesh)}
        from mthol.solvers import PCG

        result["summed"] = [summed(PCG(seed, mesh=mesh)) for seed in range(30)]
    elif job == "recipe":
        lower_on_every_mesh()
        result = recipe()
    elif job == "die":
        result = fit(mesh, folder, 15 if jax.process_index() else None)
    else:
        result = fit(mesh, folder) | {"values": own_rows(mesh)}
    print(json.dumps(result))
