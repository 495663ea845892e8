"""Data and problems that several benchmarks, and some tests, use."""
