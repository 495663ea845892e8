"""The covariance of a multi-task GP's rows: its terms, its matrix and its products."""
