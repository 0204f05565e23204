"""The use cases. Each validates its parameters once, for every interface."""
