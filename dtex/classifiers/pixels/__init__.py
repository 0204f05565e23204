"""Classifying each pixel from its context features."""
