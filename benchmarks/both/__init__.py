"""Benchmarks that judge both models: on grouped data, and by family."""
