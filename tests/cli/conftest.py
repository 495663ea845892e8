import pytest

from mthol.cli import fitting, main, showing, using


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
