"""The embedded digit pairs, fitted together, separately and pooled."""

from pathlib import Path

import pandas as pd
from tqdm import tqdm

from mthol import plots
from mthol.baselines import PooledClassifier, SeparateClassifier
from mthol.datasets import load_digit_pairs
from mthol.estimators import MultiTaskClassifier
from mthol.plots.canvas import new_figure


def run(picture: Path, splits: int) -> str:
    """Save a picture of the task correlations, and return a report of the test errors."""
    data = load_digit_pairs()
    ours = MultiTaskClassifier("pair")
    models = {
        "one model per task": SeparateClassifier("pair"),
        "one pooled model": PooledClassifier("pair"),
        "mthol": ours,
    }
    errors: dict[str, list[float]] = {name: [] for name in models}
    with tqdm(total=splits * len(models), desc="Fitting", unit="fit") as bar:
        for seed in range(splits):
            train, test = data.split(0.1, random_state=seed, stratify=True)
            for name, model in models.items():
                errors[name].append(1 - model.fit(train.X, train.y).score(test.X, test.y))
                bar.update()
    figure = new_figure(7, 6)
    plots.task_correlation(ours, ax=figure.subplots())
    figure.savefig(picture)
    tasks = len(ours.tasks_)
    plural = "s" if splits > 1 else ""
    return "\n".join(
        [
            f"{tasks} tasks, each an even handwritten digit against an odd one, with about "
            f"{len(train.y) / tasks:.0f} training images a task.",
            f"Test error, as the mean over {splits} random split{plural}:",
            *(f"  {name:<20}{error:.1%}" for name, error in pd.DataFrame(errors).mean().items()),
            f"The task relationships are drawn in {picture}.",
        ]
    )
