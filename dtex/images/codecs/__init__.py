"""Decode the contents of image files to raw samples."""
