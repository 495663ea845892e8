"""The search for the scales of the plain Gaussian hierarchy, with which every fit starts."""
