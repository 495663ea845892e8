"""The GP as a NumPyro distribution, and given its observations. It knows no table."""
