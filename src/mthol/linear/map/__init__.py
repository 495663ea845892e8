"""MAP: the effects under the high-order prior, and a mixture of Gaussians about them."""
