"""Finding defects with a model of good images: training, detection and evaluation."""
