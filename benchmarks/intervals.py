"""How often 90% intervals cover on School: in known schools, and in schools left out."""

import numpy as np
from protocol import covered

import mthol
from mthol.experiments.protocol import PROTOCOLS

known, new = [], []
for seed in range(10):
    train, test = PROTOCOLS["school"].split(seed)
    model = mthol.MultiTaskRegressor("school")
    known.append(covered(model.fit(train.X, train.y), test))
    left_out = np.random.default_rng(seed).choice(np.unique(train.task), 28, replace=False)
    train = train.take(~np.isin(train.task, left_out))
    new.append(covered(model.fit(train.X, train.y), test.take(np.isin(test.task, left_out))))
print(f"known schools {np.mean(known):.3f}, schools left out {np.mean(new):.3f}")
