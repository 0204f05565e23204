"""Converting the manifests of earlier formats to the current one, in memory."""

import json

from dtex.images.value_range import Normalisation
from dtex.io.directory import Directory
from dtex.model.manifest import Manifest, Tile
from dtex.model.parts import read_part


def migrate_manifest(directory: Directory, manifest: Manifest) -> Manifest:
    """Return the manifest of the model in `directory` with values for the keys that its format lacks."""
    if manifest.format == 1:
        return _migrate_format_1(directory, manifest)
    return manifest


def _migrate_format_1(directory: Directory, manifest: Manifest) -> Manifest:
    """Set the keys that format 2 added. Format 1 records the size of tiles and boxes, but not of full images."""
    arrays = read_part(directory, manifest.shards[0].images, "records")
    boxes = [box for *_, box in json.loads(arrays["records"].tobytes())]
    tile = None
    if boxes and all(boxes):
        tile = Tile.from_shapes([(height, width) for _, _, width, height in boxes])
    return manifest.model_copy(update={"normalisation": Normalisation(uses_declared_depth=False), "tile": tile})
