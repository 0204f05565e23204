"""Generate procedural textures in any number of classes, for demonstrations, tests and benchmarks."""

from dtex.datasets.synthetic.generation import encode_collection, generate_texture, get_class_name, write_collection

__all__ = ["encode_collection", "generate_texture", "get_class_name", "write_collection"]
