"""The exact posterior of the plain Gaussian hierarchy, at given scales."""
