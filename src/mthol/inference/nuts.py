"""NumPyro's NUTS over several chains, with any discrete degree summed out.

Chains run in threads, so they use every core without a change to JAX's settings.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer import init_to_feasible
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo, constrain_fn, potential_energy
from tqdm import tqdm

from mthol.inference.static import Arguments

Model = Callable[..., None]
MAX_TREE_DEPTH = 10
# A potential so high that the first move is always taken. That move then finds the true potential
# and gradient, which saves compiling the model a second time.
_UNKNOWN = 1e300


class Sampler(NamedTuple):
    """How long and how carefully to sample."""

    num_chains: int = 4
    num_warmup: int = 500
    num_samples: int = 1000
    target_accept: float = 0.9
    progress: bool = False


class Chains(NamedTuple):
    """Draws and the sampler's statistics (under ArviZ's names), each ``(chains, draws, ...)``."""

    draws: dict[str, Any]
    statistics: dict[str, Any]


def _potentials(model: Model, arguments: Arguments, z: dict[str, Array]) -> Array:
    degrees, args = arguments.unpack()
    if degrees is None:
        return potential_energy(model, (None, *args), {}, z)[None]
    return jax.vmap(lambda t: potential_energy(model, (t, *args), {}, z))(degrees)


@lru_cache(maxsize=16)
def _programs(
    model: Model,
    keep: tuple[str, ...],
    dense: tuple[str, ...],
    num_warmup: int,
    target_accept: float,
) -> Any:
    """Jitted functions that begin a chain, advance it and record a draw."""

    def potential(arguments: Arguments) -> Callable[[dict[str, Array]], Array]:
        return lambda z: -jax.nn.logsumexp(-_potentials(model, arguments, z))

    init_kernel, sample_kernel = hmc(potential_fn_gen=potential)

    def begin(z: dict[str, Array], key: Array, arguments: Arguments) -> Any:
        present = tuple(name for name in dense if name in z)
        state = init_kernel(
            ParamInfo(z, jax.numpy.array(_UNKNOWN), jax.tree.map(jax.numpy.zeros_like, z)),
            num_warmup,
            step_size=0.01,
            dense_mass=[present] if present else False,
            target_accept_prob=target_accept,
            trajectory_length=None,
            max_tree_depth=(MAX_TREE_DEPTH - 2, MAX_TREE_DEPTH),
            model_args=(arguments,),
            rng_key=key,
        )
        return jax.tree.map(lambda x: jax.lax.convert_element_type(x, x.dtype), state)

    def record(state: Any, arguments: Arguments) -> tuple[dict[str, Array], dict[str, Array]]:
        degrees, args = arguments.unpack()
        chosen = {}
        if degrees is not None:
            key = jax.random.fold_in(state.rng_key, 7)
            odds = -_potentials(model, arguments, state.z)
            chosen["degree"] = degrees[jax.random.categorical(key, odds)]
        sites = constrain_fn(model, (chosen.get("degree"), *args), {}, state.z, True) | chosen
        statistics = {
            "diverging": state.diverging,
            "energy": state.energy,
            "lp": -state.potential_energy,
            "n_steps": state.num_steps,
            "acceptance_rate": state.accept_prob,
            "step_size": state.adapt_state.step_size,
        }
        return {name: sites[name] for name in keep if name in sites}, statistics

    return (
        jax.jit(begin),
        jax.jit(lambda state, arguments: sample_kernel(state, (arguments,))),
        jax.jit(record),
    )


def _latent_shapes(model: Model, arguments: Arguments) -> dict[str, tuple[int, ...]]:
    def unconstrained(arguments: Arguments) -> dict[str, Array]:
        degrees, args = arguments.unpack()
        feasible = handlers.substitute(handlers.seed(model, 0), substitute_fn=init_to_feasible)
        sites = handlers.trace(feasible).get_trace(None if degrees is None else degrees[0], *args)
        return {
            name: biject_to(site["fn"].support).inv(site["value"])
            for name, site in sites.items()
            if site["type"] == "sample" and not site["is_observed"]
        }

    return {name: x.shape for name, x in jax.eval_shape(unconstrained, arguments).items()}


def run_nuts(
    model: Model,
    args: tuple[Any, ...],
    sampler: Sampler,
    rng: np.random.Generator,
    *,
    keep: tuple[str, ...],
    start: dict[str, Any],
    dense: tuple[str, ...] = (),
    degrees: tuple[float, ...] | None = None,
) -> Chains:
    """Sample ``model(degree, *args)``, and return the sites named in ``keep``.

    With ``degrees``, the degree is uniform on them: it is summed out, then drawn for each sample.
    Otherwise the model gets None. Chains start scattered about the unconstrained values in
    ``start``, or about 0. The sites in ``dense`` share a dense block of the mass matrix.
    """
    arguments = Arguments.of((None if degrees is None else np.array(degrees, float), args))
    begin, advance, record = _programs(
        model, keep, dense, sampler.num_warmup, sampler.target_accept
    )
    shapes = _latent_shapes(model, arguments)
    states = []
    for _ in range(sampler.num_chains):
        z = {k: start.get(k, 0.0) + rng.uniform(-1, 1, shape) for k, shape in shapes.items()}
        key = jax.random.key(rng.integers(2**31))
        state = begin(z, key, arguments)
        moved = advance(state, arguments)
        states.append(moved._replace(i=state.i, adapt_state=state.adapt_state))
        if not moved.potential_energy < _UNKNOWN:
            raise FloatingPointError(
                "The density is not finite where NUTS starts. Try a lower degree, or MAP."
            )

    length = sampler.num_warmup + sampler.num_samples
    stop = threading.Event()

    def chain(state: Any) -> Any:
        kept = []
        with jax.enable_x64(True):
            for step in range(length):
                if stop.is_set():
                    return None
                state = jax.block_until_ready(advance(state, arguments))
                if step >= sampler.num_warmup:
                    kept.append(jax.device_get(record(state, arguments)))
                bar.update()
        return _stack(*kept)

    workers = min(len(states), _cores())
    bar = tqdm(total=len(states) * length, desc="NUTS", disable=not sampler.progress, mininterval=1)
    with bar, ThreadPoolExecutor(workers) as pool:
        try:
            return Chains(*_stack(*pool.map(chain, states)))
        finally:
            stop.set()


def _stack(*trees: Any) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
