"""The manifest files of a model directory: their names, their encoding and their validation."""

import hashlib
import json
import re
from typing import Any

from pydantic import ValidationError

from dtex.errors import InputError
from dtex.io.directory import Directory
from dtex.model.anomaly_manifest import AnomalyManifest
from dtex.model.manifest import FORMAT_VERSION, BaseManifest, Manifest
from dtex.model.parts import raise_damaged_model
from dtex.model.pixel_manifest import PixelManifest
from dtex.storage.arrays import MAX_ARRAY_BYTES

_MIN_RECORD_BYTES = 64
_MAX_SHARD_SIZE = MAX_ARRAY_BYTES // _MIN_RECORD_BYTES
_INT16_BYTES = 2
# By the value of the key "task", which an image classifier lacks.
_MANIFEST_CLASSES: dict[str, type[BaseManifest]] = {"segmentation": PixelManifest, "anomaly": AnomalyManifest}


def format_manifest_name(generation: int) -> str:
    """Return the file name of the manifest of `generation`."""
    return f"{generation:08}.json"


def list_generations(directory: Directory) -> list[int]:
    """Return the generations of the manifests in the model `directory`, in ascending order."""
    filenames = (directory / "manifests").list_names()
    return [int(name.removesuffix(".json")) for name in filenames if re.fullmatch(r"[0-9]{8}\.json", name)]


def _compute_content_digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def encode_manifest(manifest: BaseManifest) -> bytes:
    """Serialise `manifest` in the current format, with its digest."""
    # json, unlike pydantic, can write file names that are not valid Unicode.
    content = manifest.model_dump() | {"format": FORMAT_VERSION}
    return json.dumps(content | {"digest": _compute_content_digest(content)}, indent=1).encode()


def parse_manifest(content: Any, path: Directory) -> BaseManifest:
    """Validate the decoded JSON `content` of the manifest file at `path`."""
    match content:
        case {"format": int(version)} if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format={version}, and the maximum supported is {FORMAT_VERSION}; "
                "open it with a newer dtex."
            )
    stored_digest = content.pop("digest", None) if isinstance(content, dict) else None
    task = content.get("task") if isinstance(content, dict) else None
    try:
        manifest = _MANIFEST_CLASSES.get(str(task), Manifest).model_validate(content)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise_damaged_model(f"{path} has an invalid value at {key!r}")
    if stored_digest not in (None, _compute_content_digest(content)):
        raise_damaged_model(f"{path} is altered")
    if isinstance(manifest, Manifest):
        _check_shard_sizes(manifest, path)
    return manifest


def _check_shard_sizes(manifest: Manifest, path: Directory) -> None:
    shard_total = sum(shard.size for shard in manifest.shards)
    class_total = sum(manifest.classes.values())
    if shard_total != class_total:
        raise_damaged_model(f"{path} has {shard_total} samples in 'shards' but {class_total} in 'classes'")
    for shard in manifest.shards:
        if shard.size > _MAX_SHARD_SIZE:
            raise_damaged_model(f"{path} has a shard of {shard.size} samples, above the limit of {_MAX_SHARD_SIZE}")
        for name, view_shard in shard.view_shards.items():
            byte_count = _INT16_BYTES * view_shard.vector_count * manifest.views[name].dimensions
            if byte_count > MAX_ARRAY_BYTES:
                raise_damaged_model(f"{path} has a shard of {byte_count} bytes, above the limit of {MAX_ARRAY_BYTES}")
