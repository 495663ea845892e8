"""All that follows a fit, for any engine: predictions, tables, relations and the export."""

import mthol.distributions  # noqa: F401 (loads NumPyro safely, so it must come first)
