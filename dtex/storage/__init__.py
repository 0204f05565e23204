"""Storage of arrays: verified Zarr arrays, the feature cache and scratch directories."""
