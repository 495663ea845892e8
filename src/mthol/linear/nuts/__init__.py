"""NUTS over the effects, the scales and the degree."""
