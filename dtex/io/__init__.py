"""Access local paths and URLs, decode text, and write output files."""
