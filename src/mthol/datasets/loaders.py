"""Readers for the published data sets."""

import io

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.feature_extraction import DictVectorizer

from mthol.datasets.dataset import Dataset
from mthol.datasets.files import read
from mthol.datasets.pairs import pair_tasks
from mthol.datasets.registry import UCI_CLASSIFICATION, UCI_REGRESSION


def _matlab(name: str) -> dict[str, np.ndarray]:
    return dict(scipy.io.loadmat(io.BytesIO(read(name))))


def _csv(name: str, **options: object) -> pd.DataFrame:
    return pd.read_csv(io.BytesIO(read(name)), **options)


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}_{j + 1}" for j in range(count)]


def _long(
    task_column: str,
    task: ArrayLike,
    inputs: np.ndarray,
    names: list[str],
    y: pd.Series,
    credit: str,
) -> Dataset:
    X = pd.DataFrame(inputs.astype(float), columns=names)
    X.insert(0, task_column, task)
    return Dataset(X, y, task_column, credit)


def load_school() -> Dataset:
    """Examination scores of 15,362 students in 139 schools, from 27 inputs."""
    file = _matlab("school/school_b.mat")
    score = pd.Series(file["y"].ravel().astype(float), name="score")
    school = np.searchsorted(file["task_indexes"].ravel(), np.arange(1, len(score) + 1), "right")
    names = [
        *_numbered("year", 3),
        "percent_free_meals",
        "percent_band_1",
        *_numbered("gender", 2),
        *_numbered("band", 3),
        *_numbered("ethnic_group", 11),
        *_numbered("school_gender", 3),
        *_numbered("denomination", 3),
    ]
    credit = "Inner London Education Authority; Goldstein (1991); encoded by A. Argyriou"
    return _long("school", school, file["x"].T[:, :27], names, score, credit)


def load_school_split(number: int) -> tuple[Dataset, Dataset]:
    """One of Argyriou's ten 75/25 splits of `load_school`, numbered from 1, as (train, test)."""
    if number not in range(1, 11):
        raise ValueError(f"The splits are numbered from 1 to 10; there is no split {number!r}.")
    school = load_school()
    file = _matlab(f"school/school_{number}_indexes.mat")
    train, test = (school.take(file[part].ravel().astype(int) - 1) for part in ("tr", "tst"))
    return train, test


def load_sarcos(*, num_rows: int | None = None, random_state: int = 0) -> Dataset:
    """Seven torques of a robot arm from 21 inputs, which all the tasks share.

    Parameters
    ----------
    num_rows : int, optional
        Keep this many of the 4,449 inputs, at random. Each gives one row per joint.
    random_state : int, default 0
    """
    values = _matlab("sarcos/sarcos_inv_test.mat")["sarcos_inv_test"]
    if num_rows is not None:
        if not 1 <= num_rows <= len(values):
            raise ValueError(f"num_rows must be from 1 to {len(values)}, not {num_rows!r}.")
        values = values[np.random.default_rng(random_state).permutation(len(values))[:num_rows]]
    names = [n for stem in ("position", "velocity", "acceleration") for n in _numbered(stem, 7)]
    joint = np.tile(np.arange(1, 8), len(values))
    torque = pd.Series(values[:, 21:].ravel(), name="torque")
    credit = "S. Vijayakumar and S. Schaal; published with Rasmussen and Williams (2006)"
    return _long("joint", joint, np.repeat(values[:, :21], 7, axis=0), names, torque, credit)


def load_parkinsons(*, target: str = "total_UPDRS") -> Dataset:
    """A symptom score of 42 patients, from the day of the test and 16 voice measures.

    The scores were interpolated between clinical visits, so random splits flatter every model.

    Parameters
    ----------
    target : {"total_UPDRS", "motor_UPDRS"}
    """
    targets = ["total_UPDRS", "motor_UPDRS"]
    if target not in targets:
        raise ValueError(f"target must be one of {targets}, not {target!r}.")
    table = _csv("parkinsons/parkinsons_updrs.data")
    X = table.drop(columns=["age", "sex", *targets])
    return Dataset(X, table[target], "subject#", "Tsanas, Little, McSharry and Ramig (2009)")


def load_landmine() -> Dataset:
    """Mine (1) or clutter (0) from 9 radar features, in 29 fields: 1-15 foliated, 16-29 bare."""
    file = _matlab("landmine/LandmineData.mat")
    inputs, labels = list(file["feature"].ravel()), list(file["label"].ravel())
    field = np.repeat(np.arange(1, len(inputs) + 1), [len(part) for part in inputs])
    mine = pd.Series(np.concatenate(labels).ravel().astype(int), name="mine")
    credit = "Xue, Liao, Carin and Krishnapuram (2007)"
    return _long("field", field, np.vstack(inputs), _numbered("feature", 9), mine, credit)


def load_letters(*, per_class: int | None = 1000, random_state: int = 0) -> Dataset:
    """Seven pairs of handwritten letters, such as ``"c/e"``, from 128 binary pixels.

    No image is in two tasks. The target is 1 for the second letter of the pair.

    Parameters
    ----------
    per_class : int or None, default 1000
        The most images of a letter in one task.
    random_state : int, default 0
    """
    table = _csv("letters/letter.data", sep="\t", header=None, usecols=[1, *range(6, 134)])
    pairs = [("c", "e"), ("g", "y"), ("m", "n"), ("a", "g"), ("a", "o"), ("f", "t"), ("h", "n")]
    return pair_tasks(
        table.iloc[:, 1:].to_numpy(),
        table[1].to_numpy(),
        pairs,
        most=per_class,
        random_state=random_state,
        credit="Collected by Rob Kassel; rasterised and normalised by Ben Taskar",
    )


def load_sentiment() -> Dataset:
    """Positive (1) or negative (0) for 8,000 product reviews, from 473,856 token counts.

    ``X`` is a sparse array. Its column 0 is the task: 0 books, 1 DVDs, 2 electronics, 3 kitchen.
    """
    counts, task, positive = [], [], []
    for number, domain in enumerate(("books", "dvd", "electronics", "kitchen")):
        for label, kind in enumerate(("negative", "positive")):
            text = read(f"sentiment/processed_acl/{domain}/{kind}.review").decode()
            for line in text.rstrip("\n").split("\n"):
                pairs = (pair.rpartition(":") for pair in line.split(" ")[:-1])
                counts.append({token: float(count) for token, _, count in pairs})
                task.append([float(number)])
                positive.append(label)
    X = scipy.sparse.hstack([scipy.sparse.csr_array(task), DictVectorizer().fit_transform(counts)])
    credit = "Blitzer, Dredze and Pereira (2007); the labels are the reviewers' star ratings"
    return Dataset(scipy.sparse.csr_array(X), pd.Series(positive, name="positive"), 0, credit)


def load_jura() -> tuple[Dataset, Dataset]:
    """Seven metals in Swiss topsoil, as the published (259 sites, 100 sites) split.

    Each site gives one row per metal, with its coordinates, land use and rock.
    """
    credit = "Atteia, Dubois and Webster (1994); published with Goovaerts (1997)"
    parts = []
    for name in ("prediction", "validation"):
        table = _csv(f"jura/{name}.dat").drop(columns="rownames")
        table = table.melt(["Xloc", "Yloc", "Landuse", "Rock"], var_name="metal")
        concentration = table.pop("value").rename("concentration")
        for column, levels in (("Landuse", 4), ("Rock", 5)):
            table[column] = pd.Categorical(table[column], categories=range(1, levels + 1))
        parts.append(Dataset(table, concentration, "metal", credit))
    train, test = parts
    return train, test


def load_uci(name: str) -> Dataset:
    """One of the single-task sets of Cutajar et al., "Preconditioning Kernel Matrices".

    Parameters
    ----------
    name : {"Concrete", "PowerPlant", "Protein", "Spam", "EEG", "Credit"}
        In any letter case. The last three have classes -1 and +1.
    """
    creators = (
        "I-Cheng Yeh",
        "Pinar Tufekci and Heysem Kaya",
        "Prashant Singh Rana",
        "Hopkins, Reeber, Forman and Suermondt",
        "Oliver Roesler",
        "Hans Hofmann",
    )
    names = UCI_REGRESSION + UCI_CLASSIFICATION
    for known, creator in zip(names, creators, strict=True):
        if known.lower() == name.lower():
            table = _csv(f"uci_pcg/{known}_Data.csv", header=None, dtype=float)
            table.columns = [*_numbered("x", table.shape[1] - 1), "y"]
            y = table.pop("y").astype(float if known in UCI_REGRESSION else int)
            return Dataset(table, y, None, f"{creator} (UCI Machine Learning Repository)")
    raise ValueError(f"There is no set named {name!r}. Choose from: {', '.join(names)}.")
