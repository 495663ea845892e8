"""Ways to compute with a GP's covariance. `base.Solver` is their interface."""
