"""The splits and the scores of the data sets that `mthol reproduce` uses."""

from mthol.experiments.protocol import PROTOCOLS
from mthol.experiments.scores import score


def split(name, seed, share=None):
    """The training and the test rows. Each task trains on ``share``, or on the usual share."""
    protocol = PROTOCOLS[name]
    return protocol._replace(share=share or protocol.share).split(seed)


def has_classes(name):
    return PROTOCOLS[name].binary


def figure(name, model, test):
    """The data set's usual figure: the nMSE, the error rate or the AUC."""
    return score(PROTOCOLS[name].metric, model, test).overall
