"""Users' tables in, and text out. Nothing here imports JAX."""
