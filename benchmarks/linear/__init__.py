"""The accuracy of the linear model."""
