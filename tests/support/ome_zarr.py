"""Write OME-Zarr images with the Zarr library alone."""

import zarr

AXIS_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}


def write_ome_zarr(location, levels, axes, chunks, *, version="0.5", unit=None, scale=1.0, attributes=None, **options):
    """Write each array in `levels`, whose axes are named by the letters of `axes`, and return the group."""
    group = zarr.open_group(str(location), mode="w", zarr_format=3 if version == "0.5" else 2)
    datasets = []
    for index, samples in enumerate(levels):
        group.create_array(str(index), data=samples, chunks=chunks, **options)
        scales = [scale * 2**index if axis in "yx" else 1.0 for axis in axes]
        datasets.append({"path": str(index), "coordinateTransformations": [{"type": "scale", "scale": scales}]})
    declared_axes = [{"name": axis, "type": AXIS_TYPES[axis]} for axis in axes]
    for axis in declared_axes:
        if unit and axis["type"] == "space":
            axis["unit"] = unit
    multiscale = {"axes": declared_axes, "datasets": datasets}
    if version == "0.5":
        group.attrs["ome"] = {"version": version, "multiscales": [multiscale], **(attributes or {})}
    else:
        group.attrs.update({"multiscales": [{"version": version, **multiscale}], **(attributes or {})})
    return group
