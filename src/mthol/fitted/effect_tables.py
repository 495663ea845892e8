"""Tables of the population's effects and of the variance components, from posterior draws."""

from collections.abc import Iterable
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.linalg

from mthol.arrays import Floats, Mask
from mthol.tables.inputs import Input

#: The draws behind a table's intervals.
DRAWS = 4000
# With more effects that vary than this, only the intercept's correlations are listed.
_MOST_PAIRED = 6


def interval_table(
    draws: dict[str, Floats], tails: Floats, means: Floats | None = None
) -> pd.DataFrame:
    """A row for each name, with the mean of its draws, or the one given, and their quantiles."""
    if not draws:
        return pd.DataFrame(columns=["mean", "lower", "upper"], dtype=float)
    values = np.array(list(draws.values()))
    lower, upper = np.quantile(values, tails, axis=1)
    mean = values.mean(1) if means is None else means
    return pd.DataFrame({"mean": mean, "lower": lower, "upper": upper}, list(draws))


class TreatmentContrasts(NamedTuple):
    """The effects that a table lists: ``matrix`` times the standardised ones.

    Without a formula, the intercept comes first. It is at 0 in each number and at the first level
    of each category, and the other levels are against that one, as with R's ``contr.treatment``.
    """

    names: list[str]
    matrix: Floats

    @classmethod
    def of(cls, inputs: list[Input], coef: Floats, intercept: Floats) -> Self:
        """Row ``j`` of the arrays is what standardised effect ``j`` means in the user's units."""
        names = ["intercept"]
        blocks = [np.zeros((0, 0))]
        reference_row: list[float] = []
        for column in inputs:
            identity = np.eye(len(column.names))
            if column.levels is None:
                names += column.names
                blocks.append(identity)
                reference_row.append(0.0)
            else:
                names += column.names[1:]
                blocks.append(identity[1:] - identity[0])
                reference_row.extend(identity[0])
        at_reference = coef @ reference_row + intercept
        return cls(names, np.vstack([at_reference, scipy.linalg.block_diag(*blocks) @ coef.T]))

    def varying(self, effect_varies: Mask) -> Self:
        """The intercept, and the contrasts that are made of effects that vary alone, in those."""
        is_used = self.matrix != 0
        kept = (is_used @ effect_varies) & ~(is_used @ ~effect_varies)
        kept[0] = True
        names = [name for name, is_kept in zip(self.names, kept, strict=True) if is_kept]
        return type(self)(names, self.matrix[kept][:, effect_varies])


def population_table(
    contrasts: TreatmentContrasts,
    origin: Floats | float,
    estimate: Floats,
    draws: Floats,
    class_names: list[str],
    tails: Floats,
) -> pd.DataFrame:
    """From the population's standardised effects, and draws of them. Intercepts gain ``origin``.

    With a latent function for each of the ``class_names``, each class is against the first.
    """
    names = contrasts.names
    values = np.concatenate([estimate[None], draws]) @ contrasts.matrix.T
    values += np.multiply.outer(origin, contrasts.matrix[:, -1] != 0)
    if class_names:
        names = [f"{name} ({label})" for label in class_names[1:] for name in names]
        values = (values[:, 1:] - values[:, :1]).reshape(len(values), -1)
    lower, upper = np.quantile(values[1:], tails, axis=0)
    return pd.DataFrame({"mean": values[0], "lower": lower, "upper": upper}, names)


class Covariances(NamedTuple):
    """Draws of how the levels of one grouping vary."""

    #: For each draw, a square root of the covariance of a level's own effects.
    roots: Iterable[Floats]
    #: If the roots are only of the known levels' moments, how many levels there are.
    sample_size: int | None = None


class Variation(NamedTuple):
    """Draws of how the groupings and the noise vary, all standardised."""

    #: The tasks, and then the further groupings.
    groupings: list[Covariances]
    #: The root mean square of ``σ_i`` in each draw.
    noise: Floats


def grouping_components(
    covariances: Covariances, contrasts: TreatmentContrasts, grouping: str
) -> dict[str, Floats]:
    """Draws of the contrasts' standard deviations between levels, and of their correlations."""
    names = contrasts.names
    pairs = list(combinations(range(len(names)), 2))
    if len(names) > _MOST_PAIRED:
        pairs = [pair for pair in pairs if pair[0] == 0]
    first, second = np.reshape(pairs, (-1, 2)).T.astype(int)
    spread_draws, covariance_draws = [], []
    for of_effects in covariances.roots:
        root = contrasts.matrix @ of_effects
        spread_draws.append(np.linalg.norm(root, axis=1))
        covariance_draws.append((root[first] * root[second]).sum(1))
    spreads = np.array(spread_draws)
    correlations = np.array(covariance_draws) / (spreads[:, first] * spreads[:, second])
    if covariances.sample_size is not None:
        spreads, correlations = _with_sampling_error(spreads, correlations, covariances.sample_size)
    components = {f"sd({name} | {grouping})": x for name, x in zip(names, spreads.T, strict=True)}
    for (i, j), draws in zip(pairs, correlations.T, strict=True):
        components[f"cor({names[i]}, {names[j]} | {grouping})"] = draws
    return components


def _with_sampling_error(
    spreads: Floats, correlations: Floats, sample_size: int
) -> tuple[Floats, Floats]:
    """The known levels are a sample of all: a variance is chi-squared, and Fisher's z normal."""
    rng = np.random.default_rng(0)
    freedom = sample_size + 2
    spreads = spreads * np.sqrt(freedom / rng.chisquare(freedom, spreads.shape))
    fisher_z = np.arctanh(correlations.clip(-0.9999, 0.9999))
    fisher_z += rng.normal(size=fisher_z.shape) / sample_size**0.5
    return spreads, np.tanh(fisher_z)
