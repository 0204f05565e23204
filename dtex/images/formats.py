"""Recognise image formats by a file's name or first bytes."""

import re
from typing import NamedTuple

from dtex.errors import UnreadableImageError

SIGNATURE_LENGTH = 256

_CAMERA_RAW = "camera raw"
# bioformats2raw and plates keep their images in numbered groups.
_ZARR_PATH = re.compile(r"\.zarr(?:[/\\][^/\\.]*)*$", re.IGNORECASE)


class ImageFormat(NamedTuple):
    """A file format.

    Attributes
    ----------
    name : str
    suffixes : str
        The usual suffixes, in lower case and separated by spaces.
    signature : bytes or None
        A regular expression that matches the start of a file, unless the format has none of its own. It must not
        capture groups.
    """

    name: str
    suffixes: str
    signature: bytes | None = None


_SUPPORTED_FORMATS = (
    ImageFormat("PNG", ".png .apng", rb"\x89PNG"),
    ImageFormat("JPEG", ".jpg .jpeg .jpe .jfif .jif .pjpeg .mpo", rb"\xff\xd8\xff"),
    ImageFormat(
        "TIFF",
        ".tif .tiff .btf .tf2 .tf8 .ptif .ptiff .gtif .gtiff .geotiff .cog .svs .qptiff .ndpi .scn .bif .lsm",
        rb"II[*+]\0|MM\0[*+]",
    ),
    ImageFormat("BMP", ".bmp .dib", rb"BM.{12}[\x0c-\x7c]\0\0\0"),
    ImageFormat("GIF", ".gif", rb"GIF8[79]a"),
    ImageFormat("WebP", ".webp", rb"RIFF....WEBP"),
    ImageFormat("Netpbm", ".pgm .ppm .pbm .pnm", rb"P[1-6](?:\s+\d|\s*#)"),
    ImageFormat("AVIF", ".avif", rb"....ftyp(?:....){0,8}?avi[fs]"),
    ImageFormat("HEIC", ".heic .heif .hif", rb"....ftyp(?:hei[cmsx]|hev[cmsx]|mif[12]|msf1)"),
    ImageFormat("JPEG 2000", ".jp2 .j2k .j2c .jpc .jpf .jpx .jph", rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51"),
    ImageFormat("JPEG XL", ".jxl", rb"\xff\x0a|\0\0\0\x0cJXL "),
    ImageFormat("Sun raster", ".ras .sun .sr .rast", rb"\x59\xa6\x6a\x95"),
)
_UNSUPPORTED_FORMATS = (
    ImageFormat("DICOM", ".dcm .dicom", rb".{128}DICM"),
    ImageFormat(
        _CAMERA_RAW,
        ".dng .cr2 .cr3 .crw .nef .nrw .arw .sr2 .srf .orf .rw2 .raf .pef .srw .x3f .3fr .iiq .raw",
        rb"II\*\0....CR\x02|....ftypcrx |IIR[OS]|IIU\0|FUJIFILMCCD",
    ),
    ImageFormat("Photoshop", ".psd .psb", rb"8BPS"),
    ImageFormat("GIMP", ".xcf", rb"gimp xcf"),
    ImageFormat("OpenEXR", ".exr", rb"\x76\x2f\x31\x01"),
    ImageFormat("Radiance", ".rgbe", rb"#\?(?:RADIANCE|RGBE)"),
    ImageFormat("Netpbm PAM or PFM", ".pam .pfm", rb"P7\s+[A-Z#]|P[Ff]\s+\d"),
    ImageFormat("JPEG XR", ".jxr .wdp .hdp", rb"II\xbc"),
    ImageFormat("JPEG-LS", ".jls"),
    ImageFormat("Targa", ".tga"),
    ImageFormat("PCX", ".pcx"),
    ImageFormat("QOI", ".qoi", rb"qoif"),
    ImageFormat("DirectDraw", ".dds", rb"DDS \x7c\0"),
    ImageFormat("SGI", ".sgi .rgb .rgba .bw", rb"\x01\xda[\0\x01][\x01\x02]"),
    ImageFormat("X bitmap", ".xbm .xpm"),
    ImageFormat("FITS", ".fits .fts", rb"SIMPLE  ="),
    ImageFormat("NIfTI", ".nii .nii.gz"),
    ImageFormat("NRRD", ".nrrd", rb"NRRD000"),
    ImageFormat("MRC", ".mrc"),
    ImageFormat("Gatan", ".dm3 .dm4"),
    ImageFormat("Zeiss", ".czi .zvi", rb"ZISRAWFILE"),
    ImageFormat("Nikon ND2", ".nd2", rb"\xda\xce\xbe\x0a"),
    ImageFormat("Leica LIF", ".lif"),
    ImageFormat("Olympus", ".vsi .oib .oif .oir"),
    ImageFormat("Imaris", ".ims"),
    ImageFormat("MIRAX", ".mrxs"),
    ImageFormat("Hamamatsu VMS", ".vms .vmu"),
    ImageFormat("Philips iSyntax", ".isyntax"),
    ImageFormat("ECW", ".ecw"),
    ImageFormat("MrSID", ".sid"),
    ImageFormat("NITF", ".ntf .nitf", rb"NITF0"),
    ImageFormat("Erdas or ENVI", ".img .bil .bip .bsq", rb"EHFA_HEADER_TAG"),
    ImageFormat("GDAL VRT", ".vrt", rb"<VRTDataset"),
)
# A DICOM preamble or a camera's raw file may also start with TIFF's signature, so the unsupported formats come first.
_SIGNED_FORMATS = [
    image_format for image_format in (*_UNSUPPORTED_FORMATS, *_SUPPORTED_FORMATS) if image_format.signature
]
_ANY_SIGNATURE = re.compile(
    b"|".join(b"(%b)" % (image_format.signature or b"") for image_format in _SIGNED_FORMATS), re.DOTALL
)
_SIDECAR_SUFFIXES = (".ovr", ".msk", ".aux", ".aux.xml", ".rrd", ".tfw", ".jgw", ".pgw", ".j2w", ".wld", ".prj", ".xmp")

_SUPPORTED_NAMES = tuple(image_format.name for image_format in _SUPPORTED_FORMATS)
IMAGE_SUFFIXES = tuple(suffix for image_format in _SUPPORTED_FORMATS for suffix in image_format.suffixes.split())
UNSUPPORTED_SUFFIXES = {
    suffix: image_format.name for image_format in _UNSUPPORTED_FORMATS for suffix in image_format.suffixes.split()
}
_ALL_SUFFIXES = (*IMAGE_SUFFIXES, *UNSUPPORTED_SUFFIXES)


def is_image_name(name: str) -> bool:
    """Return whether a file's suffix is that of an image, in a supported format or not."""
    return name.lower().endswith(_ALL_SUFFIXES)


def is_zarr_name(name: str) -> bool:
    """Return whether a directory of this name is one OME-Zarr image."""
    return name.lower().rstrip("/").endswith(".zarr")


def is_in_zarr(path: str) -> bool:
    """Return whether `path` is an OME-Zarr directory, or a group inside one."""
    return _ZARR_PATH.search(path) is not None


def is_sidecar_name(name: str) -> bool:
    """Return whether a file holds another file's overviews, mask or metadata, and is not an image of its own."""
    return name.lower().endswith(_SIDECAR_SUFFIXES)


def is_associated_image_name(name: str) -> bool:
    """Return whether a series of this name in a slide's file is its label or a preview, and not a scan."""
    return re.search("label|macro|overview|thumbnail|preview", name, re.IGNORECASE) is not None


def has_image_signature(content: bytes) -> bool:
    """Return whether `content` starts like an image, in a supported format or not."""
    return _match_signature(content) is not None


def identify_supported_format(content: bytes, name: str = "") -> str:
    """Return the name of the format that `content` starts with.

    Parameters
    ----------
    content : bytes
        At least the first `SIGNATURE_LENGTH` bytes of a file.
    name : str, optional
        The file's name, whose suffix identifies the formats that have no signature of their own.

    Raises
    ------
    UnreadableImageError
        With the reason alone, which names the format if it is known, unless dtex can decode that format.
    """
    if not content:
        raise UnreadableImageError("the file is empty")
    format_name = _match_signature(content)
    if format_name is None or (format_name == "TIFF" and _match_unsupported_suffix(name) == _CAMERA_RAW):
        format_name = _match_unsupported_suffix(name)
    if format_name is None:
        raise UnreadableImageError(f"not a {', '.join(_SUPPORTED_NAMES[:-1])} or {_SUPPORTED_NAMES[-1]} image")
    if format_name not in _SUPPORTED_NAMES:
        raise UnreadableImageError(f"the {format_name} format is not supported; convert the file to TIFF or PNG")
    return format_name


def _match_signature(content: bytes) -> str | None:
    match = _ANY_SIGNATURE.match(content)
    return _SIGNED_FORMATS[match.lastindex - 1].name if match and match.lastindex else None


def _match_unsupported_suffix(name: str) -> str | None:
    lower_name = name.lower()
    return next((value for key, value in UNSUPPORTED_SUFFIXES.items() if lower_name.endswith(key)), None)
