"""Fitting: the evidence, MAP and NUTS."""
