"""The linear estimators beside tuned baselines, as means over random splits."""

import argparse

import pandas as pd
from protocol import SETTINGS

import mthol
from mthol import baselines


def contenders(task_column, binary):
    kind = "Classifier" if binary else "Regressor"
    ours = getattr(mthol, f"MultiTask{kind}")
    separate, pooled = (getattr(baselines, name + kind) for name in ("Separate", "Pooled"))
    return {
        "separate, own penalty": separate(task_column, shared_penalty=False),
        "separate, one penalty": separate(task_column),
        "pooled": pooled(task_column),
        "pooled + intercepts": pooled(task_column, task_intercepts=True),
        **{f"degree {t}": ours(task_column, degree=t) for t in (1, 2, 3)},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SETTINGS), help=", ".join(SETTINGS))
    parser.add_argument("--splits", type=int, default=10)
    args = parser.parse_args()
    for name in args.names:
        setting, scores = SETTINGS[name], []
        for seed in range(args.splits):
            train, test = setting.split(seed)
            models = contenders(train.task_column, setting.binary)
            scores.append(
                {k: setting.figure(m.fit(train.X, train.y), test) for k, m in models.items()}
            )
        table = pd.DataFrame(scores).agg(["mean", "sem"]).T
        print(f"\n{name}: {setting.figure.__name__}\n{table.round(4)}", flush=True)


if __name__ == "__main__":
    main()
