"""Binary tasks made from pairs of image classes."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from mthol.datasets.dataset import Dataset


def pair_tasks(
    images: np.ndarray,
    labels: np.ndarray,
    pairs: Sequence[tuple[Hashable, Hashable]],
    *,
    most: int | None,
    random_state: int,
    credit: str,
) -> Dataset:
    """Deal each class's images out among the pairs that use it, so that none is in two tasks.

    The target is 1 for the second class of a pair. A task gets at most ``most`` images of a class.
    """
    rng = np.random.default_rng(random_state)
    uses = Counter(label for pair in pairs for label in pair)
    hands = {
        label: np.array_split(rng.permutation(np.flatnonzero(labels == label)), count)
        for label, count in uses.items()
    }
    rows, task, y = [], [], []
    for first, second in pairs:
        for target, label in enumerate((first, second)):
            hand = np.sort(hands[label].pop()[:most])
            rows.append(hand)
            task += [f"{first}/{second}"] * len(hand)
            y += [target] * len(hand)
    index = np.concatenate(rows)
    pixels = [f"pixel_{j}" for j in range(images.shape[1])]
    X = pd.DataFrame(images[index].astype(float), index=index, columns=pixels)
    X = pd.concat([pd.Series(task, index=index, name="pair"), X], axis=1)
    return Dataset(X, pd.Series(y, index=index, name="is_second"), "pair", credit)
