"""Training a pixel classifier on annotations, and mapping images with it."""
