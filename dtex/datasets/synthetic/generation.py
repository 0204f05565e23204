"""Generate the images of synthetic classes, individually or as a collection of PNG files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from dtex.datasets.synthetic.families import FAMILIES, TextureFamily
from dtex.datasets.synthetic.noise import NoiseSampler
from dtex.datasets.synthetic.rendering import apply_tint, render_intensities

# Irrational steps give a low-discrepancy sequence, so any number of classes of a family differ in every parameter.
_PARAMETER_STEPS = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19]) % 1


class _TextureClass(NamedTuple):
    """The parameters that all samples of a class have in common."""

    family: TextureFamily
    pattern_parameters: list[float]
    log2_scale: float
    angle: float
    relief: float
    hue: float
    saturation: float


def get_class_name(class_index: int) -> str:
    """Return the name of a synthetic class.

    Parameters
    ----------
    class_index : int
        The index of the class, from 0.

    Returns
    -------
    str
        The name of its family: ``weave``, ``cells`` and so on, then ``weave-2``, ``cells-2``.
    """
    variant_index, family_index = divmod(class_index, len(FAMILIES))
    family_name = FAMILIES[family_index].name
    return f"{family_name}-{variant_index + 1}" if variant_index else family_name


def generate_texture(
    class_index: int, sample_index: int, *, height: int = 128, width: int = 128, seed: int = 0, variation: float = 1.0
) -> NDArray[np.uint8]:
    """Generate one sample of a class. The same arguments give the same image.

    Parameters
    ----------
    class_index, sample_index : int
        The indices of the class and of its sample, from 0.
    height, width : int, default=128
        The size in pixels. A larger image shows more of the material, at the same scale.
    seed : int, default=0
        Selects the set of classes.
    variation : float, default=1.0
        How much samples differ in lighting, angle, scale and noise. At 0 they differ only in the region shown.

    Returns
    -------
    ndarray of uint8, shape (height, width, 3)
        The RGB image.
    """
    texture_class = _create_texture_class(class_index, seed)
    rng = np.random.default_rng([seed, class_index, sample_index, 1])

    period = texture_class.family.period * 2 ** (texture_class.log2_scale + variation * rng.uniform(-0.2, 0.2))
    angle = texture_class.angle + variation * rng.uniform(-0.25, 0.25)
    sampler = NoiseSampler.from_grid(height, width, period, angle, rng)
    sampler = sampler.warp_coordinates(amplitude=0.06, frequency=0.4)
    pattern = texture_class.family.generate_pattern(sampler, *texture_class.pattern_parameters)

    intensities = render_intensities(pattern, texture_class.relief, variation, rng)
    hue = texture_class.hue + variation * rng.normal(0, 0.008)
    return apply_tint(intensities, hue % 1, texture_class.saturation)


def encode_collection(*, classes: int, samples: range, **options: Any) -> Iterator[tuple[str, bytes]]:
    """Generate a collection and encode its images as PNG.

    Parameters
    ----------
    classes : int
        The number of classes.
    samples : range
        The sample indices to generate for each class.
    **options
        Keyword arguments of `generate_texture`.

    Yields
    ------
    relative_path : str
        ``<class name>/<sample index>.png``.
    content : bytes
        The PNG file.
    """
    for class_index in range(classes):
        for sample_index in samples:
            image = generate_texture(class_index, sample_index, **options)
            _, png = cv2.imencode(".png", cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
            yield f"{get_class_name(class_index)}/{sample_index}.png", png.tobytes()


def write_collection(directory: Path, *, classes: int, samples: range, **options: Any) -> None:
    """Write a collection as PNG files, with a subdirectory for each class.

    Parameters
    ----------
    directory : pathlib.Path
        The output directory, which is created if necessary.
    classes, samples, **options
        As for `encode_collection`.
    """
    for relative_path, content in encode_collection(classes=classes, samples=samples, **options):
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _create_texture_class(class_index: int, seed: int) -> _TextureClass:
    variant_index, family_index = divmod(class_index, len(FAMILIES))
    family = FAMILIES[family_index]
    offsets = np.random.default_rng([seed, family_index]).random(len(_PARAMETER_STEPS))
    unit_parameters = (offsets + variant_index * _PARAMETER_STEPS) % 1
    scale, *pattern_parameters, hue, saturation, orientation, relief = unit_parameters.tolist()
    return _TextureClass(
        family=family,
        pattern_parameters=pattern_parameters,
        log2_scale=scale - 0.5,
        angle=np.pi / 4 * int(4 * orientation) if variant_index > 0 else 0.0,
        relief=relief,
        hue=family.hue + 0.08 * (hue - 0.5),
        saturation=family.saturation * (0.6 + 0.8 * saturation),
    )
