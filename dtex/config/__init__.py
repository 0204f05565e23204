"""Recipes, presets and overrides."""
