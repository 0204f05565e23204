"""Features from a frozen pretrained network."""
