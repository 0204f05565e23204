"""Measuring accuracy over splits."""
