"""glmm on the same problems. This runs in the peer's environment, which has no mthol."""

import time
import warnings

import glmm
import pandas as pd


def second_fit(path, formula, family, groupings):
    warnings.simplefilter("ignore")
    rows = pd.read_csv(path, dtype=dict.fromkeys(groupings, str))
    for _ in range(2):
        begin = time.process_time()
        glmm.fit(rows, formula, family, satterthwaite=False, anova_test="Wald")
    return {"seconds": time.process_time() - begin}


def if_it_can(*arguments):
    """`second_fit`, with NaN for a formula or a family that glmm refuses."""
    try:
        return second_fit(*arguments)
    except (ValueError, NotImplementedError):
        return {"seconds": float("nan")}
