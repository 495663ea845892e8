import os
import stat
import sys

import pytest

from mthol.tables.files.atomic import replacing
from mthol.tables.files.writing import write_text

posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")


def test_a_read_only_file_is_kept(tmp_path):
    (path := tmp_path / "a").write_text("old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="is read-only. Make it writable"):
        write_text(path, "new")
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["a"])


@posix
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_draft_has_no_reader_that_the_file_lacks(mode, tmp_path):
    (path := tmp_path / "a").touch()
    path.chmod(mode)
    with replacing(path) as file:
        assert not stat.S_IMODE(os.fstat(file.fileno()).st_mode) & ~mode
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    write_text(tmp_path / "a", "new")
    assert (tmp_path / "a").stat().st_mode == (tmp_path / "usual").stat().st_mode


@posix
def test_the_file_is_synced_before_the_rename_and_the_folder_after(tmp_path, monkeypatch):
    synced, path = [], tmp_path / "a"
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    write_text(path, "new")
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_a_folder_that_cannot_be_synced_is_no_failure(tmp_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError("Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    write_text(tmp_path / "a", "new")
    assert (tmp_path / "a").read_text() == "new"
