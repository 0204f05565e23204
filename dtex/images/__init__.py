"""Decode, normalise and tile images."""
