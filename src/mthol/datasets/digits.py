"""The embedded data set."""

from sklearn.datasets import load_digits

from mthol.datasets.dataset import Dataset
from mthol.datasets.pairs import pair_tasks

_PAIRS = [(even, odd) for even in (0, 2, 4, 6, 8) for odd in (1, 3, 5, 7, 9)]


def load_digit_pairs(*, random_state: int = 0) -> Dataset:
    """Tell an even handwritten digit from an odd one: 25 tasks, such as ``"8/3"``, of 64 pixels.

    The 1,797 images come with scikit-learn, and each is in exactly one task. Tasks that share a
    digit are related. The target is 1 for the odd digit, and the index is the image's number.

    Examples
    --------
    >>> data = load_digit_pairs()
    >>> data.X.shape, data.task_column
    ((1797, 65), 'pair')
    """
    images, labels = load_digits(return_X_y=True)
    credit = "E. Alpaydin and C. Kaynak, Optical Recognition of Handwritten Digits (UCI)"
    return pair_tasks(images, labels, _PAIRS, most=None, random_state=random_state, credit=credit)
