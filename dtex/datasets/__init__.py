"""Find and label samples, and generate synthetic ones."""
