"""Locality-constrained collaborative representation."""
