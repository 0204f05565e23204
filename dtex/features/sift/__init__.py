"""Dense SIFT, upright and steered."""
