"""Users' tables: read from files, checked, and turned into numbers. Nothing here imports JAX."""
