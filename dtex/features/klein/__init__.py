"""The Klein-bottle descriptor."""
