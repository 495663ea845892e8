import joblib

from mthol.inference.nuts import cores


def test_cores_follow_a_limit_that_affinity_does_not_show(monkeypatch):
    """joblib takes the least of this variable, the affinity and a container's quota."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert cores() == joblib.cpu_count() == 1
