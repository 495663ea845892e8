"""A quick model of each task's series, which sets the GP's scale, its units and its seasons."""
