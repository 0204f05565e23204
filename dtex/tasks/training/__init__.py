"""Training and updating a model."""
