"""The linear engine, in which ``W`` is a latent effect. `docs/method.md` has the symbols.

Effects are ``(m + 1, p + 1)`` arrays on the standardised scale: a row for each task and then the
population's, and a column for each input and then the intercept.
"""

import mthol.distributions  # noqa: F401 (loads NumPyro safely, so it must come first)
