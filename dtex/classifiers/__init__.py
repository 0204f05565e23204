"""Projections, classifiers and score fusion, from feature vectors to class scores. Depends only on arrays."""
