"""What the command line tells a benchmark."""

from dataclasses import dataclass

PEERS = {
    "rscript": "an Rscript that has lme4, lmerTest, glmmTMB, ordinal, emmeans and pbkrtest",
    "gpytorch": "a Python that has torch, gpytorch and SciPy",
    "gpboost": "a Python that has gpboost",
    "statsforecast": "a Python that has statsforecast",
    "glmm": "a Python that has glmm and pandas",
    "bambi": "a Python that has bambi and mthol",
    "release": "the src folder of an earlier commit",
}


def flag(peer):
    return f"--{peer}"


@dataclass(frozen=True)
class Settings:
    """The size of a run, and the paths of `PEERS`. A peer without a path has empty figures."""

    quick: bool = False
    only_cases: tuple[str, ...] = ()
    rscript: str | None = None
    gpytorch: str | None = None
    gpboost: str | None = None
    statsforecast: str | None = None
    glmm: str | None = None
    bambi: str | None = None
    release: str | None = None

    def pick(self, full, *, quick):
        """The value for this size of run."""
        return quick if self.quick else full

    def seeds(self, count):
        """The first ``count`` seeds, or one in a quick run."""
        return range(self.pick(count, quick=1))

    def cases(self, names):
        """Those of ``names`` that the run asks for. A quick run takes the first."""
        names = list(names)
        if not self.only_cases:
            return self.pick(names, quick=names[:1])
        chosen = [name for name in names if str(name) in self.only_cases]
        if not chosen:
            raise ValueError(f"--cases names no case of this benchmark. Its cases are {names}.")
        return chosen

    def chains(self, **options):
        """An estimator's options for NUTS. A quick run has one short chain."""
        return self.pick(options, quick={"num_chains": 1, "num_warmup": 10, "num_samples": 10})
