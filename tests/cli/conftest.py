import pytest

from mthol.cli import fitting, main, showing, using


@pytest.fixture(autouse=True)
def the_commands_own_cache(monkeypatch):
    """A command in a new process chooses its cache as it does for a user."""
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.delenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS")


@pytest.fixture
def mthol_command(tmp_path, monkeypatch, capsys):
    """Run a command in this process and in an empty folder; give its status and both streams."""
    monkeypatch.chdir(tmp_path)
    for module in (fitting, showing, using):
        monkeypatch.setattr(module, "reuse_compiled_code", lambda: None)

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
