"""Labelling large images pixel by pixel."""
