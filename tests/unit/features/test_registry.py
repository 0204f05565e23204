import inspect
import json
import subprocess
import sys

import pytest

from dtex.config import views
from dtex.features.extractor import FeatureExtractor
from dtex.features.registry import create_extractor

NEW_SETTINGS_CLASS = """
class GradientSettings(ViewSettings):
    extractor_class = "gradient_view:GradientExtractor"

    kind: Literal["gradient"] = "gradient"
    offsets: ValueList[int] = (1,)


"""

NEW_EXTRACTOR_MODULE = """
import numpy as np

from dtex.features.extractor import FeatureExtractor, LocalCodes


class GradientExtractor(FeatureExtractor):
    is_rotation_invariant = False
    min_size = 8

    def compute_local_codes(self, pyramid, plan):
        grey = pyramid.grey
        shifts = [np.roll(grey, offset, axis) for offset in self.settings.offsets for axis in (0, 1)]
        codes = np.abs(np.stack(shifts, axis=-1) - grey[..., None]).reshape(grey.size, -1)
        coordinates = (np.indices(grey.shape).reshape(2, -1).T + 0.5) / grey.shape
        yield LocalCodes(1.0, codes, coordinates.astype(np.float32))

    def pool_codes(self, values, membership):
        sums = membership.astype(np.float32) @ values
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)
"""

# The union of settings classes is built on import, so this needs a new process, in which the edited views.py in the
# working directory shadows the package's.
NEW_VIEW_SCRIPT = """
import json
import os

import numpy as np

import dtex.config

dtex.config.__path__.insert(0, os.getcwd())

from dtex.config.presets import PRESETS
from dtex.config.views import GradientSettings

PRESETS["fast"]["gradient"] = GradientSettings()


def generate_stripes(seed):
    noise = np.random.default_rng(seed).random((48, 48))
    return 0.7 * noise[:1] + 0.3 * noise


images = [generate_stripes(seed) for seed in range(4)] + [generate_stripes(seed).T for seed in range(4, 8)]
classifier = dtex.TextureClassifier("fast", settings={"views": "gradient", "gradient.offsets": "1,2"}, workers=1)
classifier.fit(images, ["vertical"] * 4 + ["horizontal"] * 4).save("model")
classifier = dtex.TextureClassifier.load("model", workers=1)
vertical = generate_stripes(8)
[area_map] = classifier.map([np.hstack([vertical, vertical, vertical.T, vertical.T])], unfamiliar=0)
results = {
    "weights": classifier.weights_,
    "offsets": classifier.settings["gradient.offsets"],
    "predicted": classifier.predict([vertical, vertical.T]).tolist(),
    "explained": classifier.explain(vertical).prediction.label,
    "segmented": sorted(area.label for area in area_map.areas if (area.share or 0) > 0.4),
}
print(json.dumps(results))
"""


@pytest.mark.parametrize("settings_class", views.ViewSettings.__subclasses__())
def test_each_settings_class_names_complete_extractor(settings_class):
    if settings_class is views.BackboneSettings:
        pytest.importorskip("transformers")
    extractor = create_extractor(settings_class())
    assert isinstance(extractor, FeatureExtractor)
    assert extractor.min_size >= 1


def test_new_view_needs_only_settings_class_and_extractor(tmp_path):
    union_definition = "if TYPE_CHECKING:"
    settings_source = inspect.getsource(views).replace(union_definition, NEW_SETTINGS_CLASS + union_definition)
    (tmp_path / "views.py").write_text(settings_source, encoding="utf-8")
    (tmp_path / "gradient_view.py").write_text(NEW_EXTRACTOR_MODULE, encoding="utf-8")
    result = subprocess.run([sys.executable, "-c", NEW_VIEW_SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == {
        "weights": {"gradient": 1},
        "offsets": [1, 2],
        "predicted": ["vertical", "horizontal"],
        "explained": "vertical",
        "segmented": ["horizontal", "vertical"],
    }
