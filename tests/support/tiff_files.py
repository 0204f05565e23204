"""Write TIFF files in memory."""

import io

import tifffile


def encode_tiff(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, **options)
    return file.getvalue()


def encode_pages(*pages):
    """Write each pair of samples and options as a page, without tifffile's own metadata."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for samples, options in pages:
            writer.write(samples, metadata=None, **options)
    return file.getvalue()
