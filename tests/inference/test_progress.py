import itertools
from functools import partial

import numpy as np
import pytest
import simulate
from tqdm import tqdm

from mthol import MultiTaskRegressor
from mthol.estimators.base import fit_of
from mthol.inference import progress


@pytest.mark.parametrize(("quiet", "wanted"), [(0, True), (0, False), (1e9, True)])
def test_a_long_fit_shows_both_phases_unless_told_not_to(quiet, wanted, monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet)
    monkeypatch.setattr(progress, "tqdm", lambda **given: tqdm(**given | {"mininterval": 0}))
    MultiTaskRegressor("task", progress=wanted).fit(*simulate.small())
    out, err = capsys.readouterr()
    assert out == ""
    if wanted and not quiet:
        assert "fitting the scales" in err
        assert "searching for the mode" in err
    else:
        assert err == ""


def test_pausing_the_search_changes_no_digit(monkeypatch):
    fits = []
    for stride in (1, 10**6):
        monkeypatch.setattr(progress, "strides", partial(itertools.repeat, stride))
        fits.append(MultiTaskRegressor("task").fit(*simulate.small()))
    np.testing.assert_array_equal(fits[0].coef_, fits[1].coef_)
    np.testing.assert_array_equal(*(fit_of(model).run.gradients for model in fits))
