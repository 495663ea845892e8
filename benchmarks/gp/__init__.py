"""The accuracy of the GP and of its solvers."""
