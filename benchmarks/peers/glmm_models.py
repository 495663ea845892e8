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
        glmm.fit(rows, formula, family, satterthwaite=False)
    return {"seconds": time.process_time() - begin}
