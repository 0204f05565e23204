"""The stored model: its manifest, reader, writer and memory bank."""
