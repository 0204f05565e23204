"""Anomaly detection: local features, a density model of the normal ones, and calibrated scores."""
