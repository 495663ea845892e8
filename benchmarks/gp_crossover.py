"""The time of an exact value and gradient over that of PCG, as the problem grows."""

import gp_cases
import jax
from gp_likelihood import compiled, timed

import mthol

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for name, sizes in (("power", (1000, 2000, 3000)), ("grid", (7000, 14_000))):
        whole = gp_cases.load(name)
        for n in sizes:
            case = gp_cases.Case(*(part[:n] for part in whole[:3]), *whole[3:])
            runs = compiled(case, lambda _: None), compiled(case, mthol.solvers.PCG)
            exact, iterative = (min(timed(run, seed)[1] for seed in range(3)) for run in runs)
            print(f"{name}, {n} rows: exact {exact:.2f} s, ratio {exact / iterative:.1f}")
