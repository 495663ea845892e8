"""Judge a NUTS run, by the rank-normalised R-hat and bulk ESS of Vehtari et al. (2021)."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy.special import ndtri

from mthol.arrays import Floats
from mthol.inference.nuts import cores

# The limits that Vehtari et al. recommend.
_HIGHEST_R_HAT = 1.01
_LEAST_ESS_PER_CHAIN = 100


def _rank_normalize(draws: Floats) -> Floats:
    """Replace ``(chains, draws, k)`` values by the normal scores of their ranks. Ties share one."""
    flat = np.array(draws.reshape(-1, draws.shape[-1]).T, float, order="C")
    size = flat.shape[1]
    # Blom's scores, Φ⁻¹((rank - 3/8) / (size + 1/4)), at every whole and half rank from 1.
    scores = ndtri((np.arange(2 * size - 1) / 2 + 5 / 8) / (size + 1 / 4))
    for values in flat:
        order = values.argsort()
        first = np.flatnonzero(np.diff(values[order], prepend=-np.inf))
        num_tied = np.diff(first, append=size)
        values[order] = np.repeat(scores[2 * first + num_tied - 1], num_tied)
    return flat.T.reshape(draws.shape)


def _figures(draws: Floats) -> Floats:
    """R-hat and the bulk ESS, from chains that are split in halves."""
    half = draws.shape[1] // 2
    split = np.concatenate([draws[:, :half], draws[:, -half:]])
    bulk = _rank_normalize(split)
    folded = _rank_normalize(np.abs(split - np.median(split, axis=(0, 1))))
    with np.errstate(invalid="ignore", divide="ignore"):
        r_hat = np.fmax(gelman_rubin(bulk), gelman_rubin(folded))
        ess = effective_sample_size(bulk)
    # Strongly alternating draws can give a negative or an enormous estimate.
    most = split[..., 0].size * np.log10(split[..., 0].size)
    return np.array([r_hat, np.where((ess < 0) | (ess > most), most, ess)])


def r_hat_and_ess(draws: Floats) -> tuple[Floats, Floats]:
    """Both figures for ``(chains, draws, k)`` quantities; NaN for one that never changes."""
    blocks = np.array_split(draws, 1 + draws.shape[-1] // 64, axis=-1)
    with ThreadPoolExecutor(cores()) as pool:
        r_hat, ess = np.hstack(list(pool.map(_figures, blocks)))
    return r_hat, ess


class Diagnostics(NamedTuple):
    """The worst figures of a run."""

    chains: int
    #: In each chain.
    draws: int
    #: In all the chains.
    divergences: int
    #: The highest R-hat, and the name of the quantity that has it.
    r_hat: float
    r_hat_at: str
    #: The lowest bulk effective sample size, likewise.
    ess: float
    ess_at: str

    @classmethod
    def of(cls, quantities: dict[str, Floats], diverging: Floats) -> "Diagnostics":
        flat = {name: x.reshape(*x.shape[:2], -1) for name, x in quantities.items()}
        names = np.repeat(list(flat), [x.shape[-1] for x in flat.values()])
        r_hat, ess = r_hat_and_ess(np.concatenate(list(flat.values()), axis=-1))
        highest = np.nan_to_num(r_hat, nan=0).argmax()
        lowest = np.nan_to_num(ess, nan=np.inf).argmin()
        return cls(
            chains=len(diverging),
            draws=diverging.shape[1],
            divergences=int(diverging.sum()),
            r_hat=float(r_hat[highest]),
            r_hat_at=str(names[highest]),
            ess=float(ess[lowest]),
            ess_at=str(names[lowest]),
        )

    def __str__(self) -> str:
        return (
            f"{self.chains} x {self.draws:,} draws, {self.divergences} divergent, highest R-hat "
            f"{self.r_hat:.3f} ({self.r_hat_at}), lowest bulk ESS {self.ess:,.0f} ({self.ess_at})"
        )

    def trouble(self, target_accept: float, last_resort: str) -> str | None:
        """One message with every fault and its remedy, or None for a run that can be trusted."""
        faults, remedies = [], []
        if self.divergences:
            faults.append(f"{self.divergences} of {self.chains * self.draws:,} draws diverged")
            remedies.append(f"target_accept={1 - (1 - target_accept) / 5:.4g}")
        least = _LEAST_ESS_PER_CHAIN * self.chains
        if not self.r_hat < _HIGHEST_R_HAT:
            faults.append(f"R-hat is {self.r_hat:.3f} for {self.r_hat_at} (limit {_HIGHEST_R_HAT})")
        if not self.ess >= least:
            faults.append(f"bulk ESS is {self.ess:.0f} for {self.ess_at} (at least {least} needed)")
        mixes_poorly = len(faults) > len(remedies)
        if mixes_poorly:
            factor = np.clip(np.nan_to_num(1.5 * least / self.ess), 2, 10)
            remedies.append(f"num_samples={int(np.ceil(factor)) * self.draws}")
        if not faults:
            return None
        return (
            f"NUTS may not have converged: {'; '.join(faults)}. Fit again with "
            f"{' and '.join(remedies)}. If that is not enough, {last_resort}."
        )
