"""The search for the mode of the hyperparameters, and the points about it."""
