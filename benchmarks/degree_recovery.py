"""How often the discrete posterior's mode is the true degree, with a 20 x 20 W and low noise."""

import argparse

import jax
import numpy as np

import mthol

SIZE, ROWS, NOISE = 20, 60, 0.1


def posterior_mode(degree, seed, **options):
    W = np.asarray(mthol.HighOrderMatrixT(SIZE, SIZE, degree).sample(jax.random.key(seed)), float)
    rng = np.random.default_rng(seed)
    task, X = np.repeat(np.arange(SIZE), ROWS), rng.normal(size=(SIZE * ROWS, SIZE))
    y = (X * W.T[task]).sum(1) + NOISE * rng.normal(size=len(task))
    model = mthol.MultiTaskRegressor(
        0, degree=(1, 2, 3), inference="nuts", progress=False, **options
    )
    draws = model.fit(np.column_stack([task, X]), y).to_arviz(pointwise=False)["posterior"][
        "degree"
    ]
    return int(np.bincount(np.ravel(draws).astype(int)).argmax()), model.converged_


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=10)
    args = parser.parse_args()
    for degree in (1, 2, 3):
        seeds = range(100 * degree, 100 * degree + args.sets)
        modes, converged = zip(
            *(
                posterior_mode(degree, s, num_chains=1, num_warmup=150, num_samples=150)
                for s in seeds
            ),
            strict=True,
        )
        print(f"true {degree}: modes {modes}, {sum(converged)} runs without a warning", flush=True)
