"""Integrate normal latent values out under any likelihood. It knows neither model."""
