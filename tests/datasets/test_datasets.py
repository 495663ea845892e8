import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from sklearn.datasets import load_digits

from mthol import datasets
from mthol.datasets import files

CONTENT = b"a,b\n1,2\n"


def test_every_digit_image_is_in_one_task_with_its_own_label():
    data, (images, digits) = datasets.load_digit_pairs(), load_digits(return_X_y=True)
    assert sorted(data.X.index) == list(range(len(images)))
    named = [int(pair.split("/")[second]) for pair, second in zip(data.task, data.y, strict=True)]
    np.testing.assert_array_equal(named, digits[data.X.index])
    np.testing.assert_array_equal(data.X.iloc[:, 1:], images[data.X.index])


def test_a_split_gives_each_task_its_share_and_at_least_two_rows():
    data = datasets.load_digit_pairs()
    train, test = data.split(0.25)
    assert sorted([*train.X.index, *test.X.index]) == sorted(data.X.index)
    assert (train.X.pair.value_counts() - data.X.pair.value_counts() / 4).abs().max() <= 0.5
    tiny, _ = data.split(0.001, stratify=True)
    assert set(tiny.y.groupby([tiny.task, tiny.y]).size()) == {2}


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A registered file on a loopback server, and an empty cache."""
    (tmp_path / "remote").mkdir()
    remote = tmp_path / "remote" / "t.csv"
    remote.write_bytes(CONTENT)
    handler = partial(SimpleHTTPRequestHandler, directory=remote.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/t.csv"
        monkeypatch.setitem(files.FILES, "set/t.csv", (url, hashlib.sha256(CONTENT).hexdigest()))
        monkeypatch.setattr(files.pooch, "os_cache", lambda _: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("MTHOL_DATA", raising=False)
        yield remote
        server.shutdown()


def test_a_download_is_cached(served):
    assert files.read("set/t.csv") == CONTENT
    served.unlink()
    assert files.read("set/t.csv") == CONTENT


@pytest.mark.parametrize("spoil", [lambda p: p.unlink(), lambda p: p.write_text("changed")])
def test_a_failed_download_says_how_to_work_offline(served, spoil):
    spoil(served)
    with pytest.raises(OSError, match="set MTHOL_DATA"):
        files.read("set/t.csv")


def test_the_local_folder_comes_first_and_is_checked(served, tmp_path, monkeypatch):
    served.unlink()
    (tmp_path / "set").mkdir()
    monkeypatch.setenv("MTHOL_DATA", str(tmp_path))
    local = tmp_path / "set" / "t.csv.gz"
    local.write_bytes(gzip.compress(CONTENT))
    assert files.read("set/t.csv") == CONTENT
    for damaged in (gzip.compress(b"other"), gzip.compress(CONTENT)[:-6]):
        local.write_bytes(damaged)
        with pytest.raises(ValueError, match="t.csv.gz is damaged"):
            files.read("set/t.csv")
    monkeypatch.setenv("MTHOL_DATA", str(tmp_path / "typo"))
    with pytest.raises(FileNotFoundError, match="not a folder"):
        files.read("set/t.csv")


@pytest.mark.parametrize(
    ("load", "shape", "tasks"),
    [
        (datasets.load_school, (15362, 28), 139),
        (lambda: datasets.load_school_split(10)[1], (3890, 28), 139),
        (datasets.load_sarcos, (4449 * 7, 22), 7),
        (datasets.load_parkinsons, (5875, 18), 42),
        (datasets.load_landmine, (14820, 10), 29),
        (datasets.load_letters, (14000 - (1000 - 921) - (1000 - 861), 129), 7),
        (datasets.load_sentiment, (8000, 473856 + 1), 4),
        (lambda: datasets.load_jura()[0], (259 * 7, 5), 7),
        *[
            (partial(datasets.load_uci, name), shape, 1)
            for name, shape in {
                "Concrete": (1030, 8),
                "PowerPlant": (9568, 4),
                "Protein": (45730, 9),
                "Spam": (4601, 57),
                "eeg": (14980, 14),
                "Credit": (1000, 24),
            }.items()
        ],
    ],
)
def test_published_sizes(real_data, load, shape, tasks):
    data = load()
    assert (data.X.shape, len(data.y), len(set(data.task))) == (shape, shape[0], tasks)


def test_no_letter_image_is_in_two_tasks(real_data):
    assert datasets.load_letters(per_class=None).X.index.is_unique
