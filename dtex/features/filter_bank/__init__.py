"""A bank of rectified derivative filters, and the views that summarise its responses."""
