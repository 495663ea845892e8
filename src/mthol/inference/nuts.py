"""NumPyro's NUTS over several chains, with any discrete degree summed out.

Chains run in threads, so they use every core without a change to JAX's settings.
"""

import math
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from functools import lru_cache, partial
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import joblib
import numpy as np
from jax import Array
from jax.stages import Wrapped
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer import init_to_feasible
from numpyro.infer.hmc import HMCState, hmc
from numpyro.infer.util import ParamInfo, constrain_fn, potential_energy
from tqdm import tqdm

from mthol.arrays import Floats
from mthol.inference.checkpoint import Checkpoint
from mthol.inference.static import Arguments
from mthol.programs import options
from mthol.trees import PyTree, T

Model = Callable[..., None]
#: For some sites, a value on the unconstrained scale: one for each entry, or one for all.
Guesses = Mapping[str, Floats | float]
# Warm-up, whose step size is not yet tuned, stops two doublings short of this.
_MAX_TREE_DEPTH = 10
# A potential so high that the first move is always taken. That move then finds the true potential
# and gradient, which saves compiling the model a second time.
_UNKNOWN = 1e300


class Sampler(NamedTuple):
    """How long and how carefully to sample."""

    num_chains: int = 4
    num_warmup: int = 500
    num_samples: int = 2000
    target_accept: float = 0.95
    progress: bool = False
    checkpoint: Checkpoint = Checkpoint()
    #: One chain at a time, as a model that spans several devices needs.
    serial: bool = False


class Chains(NamedTuple):
    """Draws and the sampler's statistics (under ArviZ's names), each ``(chains, draws, ...)``."""

    draws: dict[str, Floats]
    statistics: dict[str, np.ndarray]


class _SiteLayout(NamedTuple):
    """The latent sites, packed into one vector with a dense mass matrix and one with a diagonal.

    A leapfrog step over two arrays costs far less than one over a dozen.
    """

    #: The name and the shape of each site in each vector.
    dense: tuple[tuple[str, tuple[int, ...]], ...]
    diagonal: tuple[tuple[str, tuple[int, ...]], ...]

    def unpack(self, z: dict[str, Array]) -> dict[str, Array]:
        sites = {}
        for block, members in self._asdict().items():
            ends = np.cumsum([0, *(math.prod(shape) for _, shape in members)])
            for (name, shape), begin, end in zip(members, ends, ends[1:], strict=False):
                sites[name] = z[block][begin:end].reshape(shape)
        return sites

    def pack(self, values: Guesses, default: float) -> dict[str, Floats]:
        """The vectors that have any site, with ``default`` for a site that ``values`` lacks."""
        return {
            block: np.concatenate(
                [np.full(shape, values.get(name, default)).ravel() for name, shape in members]
            )
            for block, members in self._asdict().items()
            if members
        }


class _ChainProgress(NamedTuple):
    """What a chain's checkpoint holds."""

    state: HMCState
    #: Draws and statistics along a first axis. A blank comes first, so that it is never empty.
    kept: PyTree
    #: Whether the step size has been halved after a divergence.
    halved: bool


def _potentials(model: Model, arguments: Arguments, sites: dict[str, Array]) -> Array:
    """Minus the log density at each of the discrete degrees, or once if there are none."""
    degrees, args = arguments.unpack()
    if degrees is None:
        return potential_energy(model, (None, *args), {}, sites)[None]
    return jax.vmap(lambda t: potential_energy(model, (t, *args), {}, sites))(degrees)


@lru_cache(maxsize=16)
def _programs(
    model: Model, keep: tuple[str, ...], layout: _SiteLayout, num_warmup: int, target_accept: float
) -> tuple[Wrapped, Wrapped, Wrapped]:
    """Jitted functions that begin a chain, advance it and record a draw."""

    def potential(arguments: Arguments) -> Callable[[dict[str, Array]], Array]:
        return lambda z: -jax.nn.logsumexp(-_potentials(model, arguments, layout.unpack(z)))

    init_kernel, sample_kernel = hmc(potential_fn_gen=potential)

    def begin(
        z: dict[str, Array], widths: dict[str, Array], key: Array, arguments: Arguments
    ) -> HMCState:
        variances = {(k,): jnp.diag(w**2) if k == "dense" else w**2 for k, w in widths.items()}
        state = init_kernel(
            ParamInfo(z, jnp.array(_UNKNOWN), jax.tree.map(jnp.zeros_like, z)),
            num_warmup,
            step_size=0.01,
            inverse_mass_matrix=variances,
            dense_mass=[("dense",)] if layout.dense else [],
            target_accept_prob=target_accept,
            trajectory_length=None,
            max_tree_depth=(_MAX_TREE_DEPTH - 2, _MAX_TREE_DEPTH),
            model_args=(arguments,),
            rng_key=key,
        )
        # Dropping weak types lets every later step reuse one compiled program.
        return jax.tree.map(lambda x: jax.lax.convert_element_type(x, x.dtype), state)

    def advance(state: HMCState, arguments: Arguments) -> HMCState:
        return sample_kernel(state, (arguments,))

    def record(state: HMCState, arguments: Arguments) -> tuple[dict[str, Array], dict[str, Array]]:
        degrees, args = arguments.unpack()
        z = layout.unpack(state.z)
        chosen = {}
        if degrees is not None:
            key = jax.random.fold_in(state.rng_key, 7)
            index = jax.random.categorical(key, -_potentials(model, arguments, z))
            chosen["degree"] = degrees[index]
        sites = constrain_fn(model, (chosen.get("degree"), *args), {}, z, True) | chosen
        statistics = {
            "diverging": state.diverging,
            "energy": state.energy,
            "lp": -state.potential_energy,
            "n_steps": state.num_steps,
            "acceptance_rate": state.accept_prob,
            "step_size": state.adapt_state.step_size,
        }
        return {name: sites[name] for name in keep if name in sites}, statistics

    plain = partial(jax.jit, compiler_options=options(plain=True))
    fast = partial(jax.jit, compiler_options=options(plain=False))
    return plain(begin), fast(advance), plain(record)


def _latent_shapes(model: Model, arguments: Arguments) -> dict[str, tuple[int, ...]]:
    """The shape of each latent site, on its unconstrained scale."""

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
    args: tuple[object, ...],
    sampler: Sampler,
    rng: np.random.Generator,
    *,
    keep: tuple[str, ...],
    start: Guesses,
    widths: Guesses,
    dense: tuple[str, ...] = (),
    degrees: tuple[float, ...] | None = None,
    scatter: Guesses | None = None,
) -> Chains:
    """Sample ``model(degree, *args)``, and return the sites named in ``keep``.

    With ``degrees``, the degree is uniform on them: it is summed out, then drawn for each sample.
    Otherwise the model gets None. Chains start within ``scatter`` (or 1) of the unconstrained
    values in ``start`` (or 0). ``widths`` are guesses at their posterior spreads, otherwise 1. The
    sites in ``dense`` share a dense block of the mass matrix.
    """
    arguments = Arguments.of((None if degrees is None else np.array(degrees, float), args))
    shapes = _latent_shapes(model, arguments).items()
    layout = _SiteLayout(
        dense=tuple((name, shape) for name, shape in shapes if name in dense),
        diagonal=tuple((name, shape) for name, shape in shapes if name not in dense),
    )
    begin, advance, record = _programs(
        model, keep, layout, sampler.num_warmup, sampler.target_accept
    )
    center = layout.pack(start, 0.0)
    width = layout.pack(widths, 1.0)
    reach = layout.pack(scatter or {}, 1.0)
    states = []
    for _ in range(sampler.num_chains):
        z = {block: x + reach[block] * rng.uniform(-1, 1, x.shape) for block, x in center.items()}
        state = begin(z, width, jax.random.key(rng.integers(2**31)), arguments)
        moved = advance(state, arguments)
        states.append(moved._replace(i=state.i, adapt_state=state.adapt_state))
        if not moved.potential_energy < _UNKNOWN:
            raise FloatingPointError(
                "The density is not finite where NUTS starts. Try a lower degree, or MAP."
            )

    # NumPyro's handlers are not thread-safe, so the threads get programs that are already compiled.
    move = advance.lower(states[0], arguments).compile()
    draw = record.lower(states[0], arguments).compile()
    blank = jax.device_get(draw(states[0], arguments))
    checkpoint = sampler.checkpoint
    stop = threading.Event()

    def save(stage: str, state: HMCState, kept: list[PyTree], halved: bool) -> None:
        checkpoint.save(stage, _ChainProgress(state, _stack(blank, *kept), halved))

    def resume(stage: str, state: HMCState) -> tuple[HMCState, list[PyTree], bool]:
        """What `save` was last given, or else a chain that begins at ``state``."""
        saved = checkpoint.load(stage, _ChainProgress(state, blank, halved=False))
        if saved is None:
            return state, [], False
        _, statistics = saved.kept
        count = min(len(statistics["lp"]) - 1, sampler.num_samples)
        bar.update(min(int(saved.state.i), sampler.num_warmup) + count)
        kept = [jax.tree.map(itemgetter(1 + i), saved.kept) for i in range(count)]
        return saved.state, kept, saved.halved

    def chain(number: int, state: HMCState) -> PyTree:
        def step(state: HMCState) -> HMCState:
            if stop.is_set():
                raise CancelledError
            if checkpoint.is_due(stage):
                save(stage, state, kept, halved)
            bar.update()
            return jax.block_until_ready(move(state, arguments))

        stage = f"chain-{number}"
        with jax.enable_x64(True):
            state, kept, halved = resume(stage, state)
            for _ in range(int(state.i), sampler.num_warmup):
                state = step(state)
            while len(kept) < sampler.num_samples:
                state = step(state)
                kept.append(jax.device_get(draw(state, arguments)))
                if state.diverging and not halved:
                    # The remedy that a user would be told to try. It is applied only once, so that
                    # a posterior which steps this short cannot follow still shows divergences.
                    shorter = state.adapt_state._replace(step_size=state.adapt_state.step_size / 2)
                    bar.total += len(kept)
                    state = state._replace(adapt_state=shorter)
                    kept = []
                    halved = True
            if checkpoint.folder:
                save(stage, state, kept, halved)
        return _stack(*kept)

    workers = 1 if sampler.serial else min(len(states), cores())
    length = sampler.num_warmup + sampler.num_samples
    bar = tqdm(total=len(states) * length, desc="NUTS", disable=not sampler.progress, mininterval=1)
    with bar, ThreadPoolExecutor(workers) as pool:
        try:
            runs = [pool.submit(chain, number, state) for number, state in enumerate(states)]
            for run in runs:
                # Not every system lets Ctrl-C end a wait that has no limit.
                while wait([run], timeout=0.1).not_done:
                    pass
                run.result()
            return Chains(*_stack(*(run.result() for run in runs)))
        finally:
            stop.set()


def _stack(*trees: T) -> T:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def cores() -> int:
    """The number of cores that this process may use, by its affinity and a container's quota."""
    return joblib.cpu_count()
