import jax
import numpy as np
import pytest
import simulate

from mthol import MultiTaskRegressor
from mthol.inference import compiled


@pytest.mark.parametrize(
    ("maps", "limit", "clearings"), [(400, 1000, 0), (600, 1000, 1), (600, None, 0)]
)
def test_a_fit_clears_the_caches_once_when_maps_run_short(
    maps, limit, clearings, tmp_path, monkeypatch
):
    """Here clearing frees nothing, as when another library holds the maps."""
    (tmp_path / "maps").write_text("a map\n" * maps)
    if limit:
        (tmp_path / "limit").write_text(f"{limit}\n")
    calls, code = [], compiled.CompiledCode()

    def trim_now():
        code._looked = -np.inf
        code.trim()

    monkeypatch.setattr(compiled, "_MAPS", tmp_path / "maps")
    monkeypatch.setattr(compiled, "_LIMIT", tmp_path / "limit")
    monkeypatch.setattr(compiled, "trim", trim_now)
    monkeypatch.setattr(jax, "clear_caches", lambda: calls.append(1))
    for _ in range(2):
        MultiTaskRegressor("task").fit(*simulate.small())
    assert len(calls) == clearings
