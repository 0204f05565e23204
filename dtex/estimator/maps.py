"""The body of `map`, which both estimators that map images share."""

from collections.abc import Mapping
from typing import Any

from dtex.estimator.arguments import Location, convert_output
from dtex.estimator.base import ModelEstimator
from dtex.model.manifest import BaseManifest
lazy from dtex.reporting.notebook import AreaMapList, AreaMapResult
lazy from dtex.reporting.overlays import MapDirectory
lazy from dtex.tasks.segmentation.area_maps import AreaMap
lazy from dtex.tasks.segmentation.segment import SegmentationParameters, segment_samples


class MappingEstimator[M: BaseManifest](ModelEstimator[M]):
    """An estimator whose model can label each pixel."""

    def _map_images(
        self, images: Any, output: Location | None, discovery: Mapping[str, Any], **arguments: Any
    ) -> list[AreaMap]:
        self._check_trained()
        output = convert_output("output", output)
        parameters = SegmentationParameters.from_arguments(**arguments)
        dataset = self._collect_samples(images, discovery=discovery)
        directory = MapDirectory(output, dataset.samples, dataset.sources) if output else None
        model: Any = self.model_
        with self._open_runner() as runner:
            maps = segment_samples(runner, model, dataset.samples, parameters)
            return AreaMapList(
                AreaMapResult(*area_map) for area_map in (directory.save_maps(maps, runner) if directory else maps)
            )
