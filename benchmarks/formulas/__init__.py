"""Formulas, means, contrasts and tests, beside lme4, emmeans and glmmTMB."""
