"""The linear estimators beside tuned baselines, as means over random splits."""

import argparse
from unittest import mock

from rules import GAUSSIAN

import mthol
from mthol import baselines
from mthol.experiments.protocol import PROTOCOLS
from mthol.experiments.runner import Entry, run
from mthol.experiments.store import Store


class Hierarchical:
    """The plain Gaussian hierarchical model, from which the search under the prior starts."""

    def _fit(self, *args):
        with mock.patch.object(*GAUSSIAN):
            return super()._fit(*args)


def contenders(task_column, binary):
    kind = "Classifier" if binary else "Regressor"
    ours = getattr(mthol, f"MultiTask{kind}")
    separate, pooled = (getattr(baselines, name + kind) for name in ("Separate", "Pooled"))
    return {
        "separate, own penalty": separate(task_column, shared_penalty=False),
        "separate, one penalty": separate(task_column),
        "pooled": pooled(task_column),
        "pooled + intercepts": pooled(task_column, task_intercepts=True),
        "Gaussian hierarchy": type("Plain", (Hierarchical, ours), {})(task_column),
        **{f"degree {t}": ours(task_column, degree=t) for t in (1, 2, 3)},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=["school", "parkinsons", "landmine", "sarcos", "letters"]
    )
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--no-baselines", action="store_true")
    args = parser.parse_args()
    for name in args.names:
        protocol = PROTOCOLS[name]
        models = contenders(protocol.load(0).task_column, protocol.binary)
        entries = {label: Entry(model) for label, model in models.items()}
        if args.no_baselines:
            entries = {k: x for k, x in entries.items() if not k.startswith(("separate", "pooled"))}
        print(run(entries, protocol, range(args.splits), Store(None), name).table(), flush=True)


if __name__ == "__main__":
    main()
