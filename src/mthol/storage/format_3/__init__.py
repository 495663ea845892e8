"""The present format. Left of each ``=`` is a key in the file, which a release freezes.

On the right is the field of a record that it holds, which is free to change its name.
"""

from mthol.storage.format_3 import gp, linear
from mthol.storage.layout import Stored

#: Each kind of fit, by its name in the file.
FITS: dict[str, Stored] = {"linear": linear.FIT, "gp": gp.FIT, "baseline": linear.BASELINE_FIT}
