"""Parse the box columns of a list, under the names that common annotation tools use."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from dtex.errors import InputError
from dtex.images.geometry import Box

type _ColumnPair = tuple[int, int]  # the indices of a horizontal and a vertical column

# Each entry is a horizontal and a vertical column name, in lower case and without punctuation.
_START_NAMES = (
    *("x y", "x0 y0", "x1 y1", "xmin ymin", "minx miny", "left top", "xtl ytl", "tlx tly", "bx by", "xleft ytop"),
    *("topleftx toplefty", "upperleftx upperlefty", "xstart ystart", "startx starty", "mincol minrow", "colmin rowmin"),
)
_END_NAMES = (
    *("x2 y2", "xmax ymax", "maxx maxy", "right bottom", "xbr ybr", "brx bry", "xright ybottom", "xend yend"),
    *("bottomrightx bottomrighty", "lowerrightx lowerrighty", "endx endy", "maxcol maxrow", "colmax rowmax"),
)
_SIZE_NAMES = ("width height", "w h")
_PREFIX = "(?:boundingbox|bndbox|bbox|box|bb|roi|rectangle|rect|crop|region|patch|tile)"
_COLUMN_NAME = re.compile(
    rf"(?P<prefix>{_PREFIX}|.+(?=[xy]m(?:in|ax)$))?(?P<name>.*?)(?:px|pixels?|norm|normali[sz]ed|rel)?"
)
_CENTRE_NAME = re.compile(r"c[xy]|[xy]c|[xy](?:cent(?:er|re)|mid)|(?:cent(?:er|re)|mid)[xy]")
_PACKED_NAME = re.compile(rf"{_PREFIX}(?:e?s)?|xyxyn?|xywhn?|coord(?:inate)?s|points|regionshapeattributes")
_PACKED_VALUE = re.compile(r"(?:\d[\d.]*+[^\d.]+){3}\d")
# Alone, these are as likely to be a target value or a face of a specimen.
_AMBIGUOUS_NAMES = frozenset({"x", "y", "left", "top"})
_NUMBER = re.compile(r"[+-]?(?:\d{1,9}(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?0?\d)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_MAX_NORMALISED_VALUE = 1.5  # detectors overshoot the image's edge
_REMEDY = "give x,y,width,height or xmin,ymin,xmax,ymax in pixels"


class _ColumnSet(NamedTuple):
    """The indices of four columns that give a box. The last two are its size, or else its exclusive end."""

    indices: tuple[int, ...]
    has_size: bool


@dataclass(frozen=True)
class BoxColumns:
    """The columns of a header that give boxes. Errors continue a sentence whose subject is the header or row."""

    header: Sequence[str]
    column_sets: Sequence[_ColumnSet]
    packed_indices: Sequence[int]

    @classmethod
    def from_header(cls, header: Sequence[str]) -> Self:
        """Find every complete set of box columns, and reject a header with an incomplete one."""
        header = [cell.strip() for cell in header]
        normalised_names = [re.sub(r"[\W_]", "", cell.casefold()) for cell in header]
        names = [_split_prefix(name) for name in normalised_names]
        column_sets = _find_column_sets(header, names)
        _check_unused_columns(header, names, column_sets)
        packed_indices = [index for index, name in enumerate(normalised_names) if _PACKED_NAME.fullmatch(name)]
        return cls(header, column_sets, packed_indices)

    def parse_box(self, cells: Sequence[str]) -> Box | None:
        """Return the box of a row with a cell for each column, or None if its box cells are empty."""
        boxes = {
            self._parse_column_set(column_set, cells): column_set
            for column_set in self.column_sets
            if any(cells[index] for index in column_set.indices)
        }
        if len(boxes) > 1:
            descriptions = " and ".join(
                _join_column_names(self.header, column_set.indices) for column_set in boxes.values()
            )
            raise InputError(f"has different boxes in the columns {descriptions}; keep one set of box columns")
        if boxes:
            return next(iter(boxes))
        for index in self.packed_indices:
            if _PACKED_VALUE.search(cells[index]):
                raise InputError(
                    f"has a box in the single column {self.header[index]}, where the order of its numbers is "
                    f"ambiguous; {_REMEDY} as four columns"
                )
        return None

    def _parse_column_set(self, column_set: _ColumnSet, cells: Sequence[str]) -> Box:
        indices = column_set.indices
        values = [_parse_number(self.header[index], cells[index]) for index in indices]
        if min(values[2:]) > 0 and max(values) <= _MAX_NORMALISED_VALUE:
            raise InputError(
                f"has {_join_column_names(self.header, indices)} normalised from 0 to 1; "
                "multiply them by the image's width and height, and round them to integers"
            )
        end_minimums = (1, 1) if column_set.has_size else (int(values[0]) + 1, int(values[1]) + 1)
        for index, value, minimum in zip(indices, values, (0, 0, *end_minimums), strict=True):
            subject = f"has the {self.header[index]} {cells[index]!r}"
            if _THOUSANDS.fullmatch(cells[index]):
                raise InputError(
                    f"{subject}, which is fractional or in thousands; write an integer number of pixels, in digits only"
                )
            # A fraction is not rounded, because some tools export percentages under the same column names.
            if not value.is_integer():
                raise InputError(f"{subject}, which is fractional; write an integer number of pixels")
            if value < minimum:
                raise InputError(f"{subject}; write an integer number of pixels, {minimum} or more")
        x, y, horizontal, vertical = map(int, values)
        return Box(x, y, horizontal, vertical) if column_set.has_size else Box(x, y, horizontal - x, vertical - y)


def _split_prefix(normalised_name: str) -> tuple[str, str]:
    match = _COLUMN_NAME.fullmatch(normalised_name)
    return (match["prefix"] or "", match["name"]) if match else ("", normalised_name)


def _join_column_names(header: Sequence[str], indices: Sequence[int]) -> str:
    return ",".join(header[index] for index in indices)


def _parse_number(column: str, cell: str) -> float:
    if not _NUMBER.fullmatch(cell):
        raise InputError(f"has the {column} {cell!r}; write an integer number of pixels, without separators")
    return float(cell.replace(",", "."))


def _find_column_pairs(names: Sequence[tuple[str, str]], spellings: Sequence[str]) -> list[_ColumnPair]:
    """Return the indices of each horizontal and vertical column that match a spelling and have the same prefix."""
    pairs = []
    for horizontal_name, vertical_name in map(str.split, spellings):
        for index, (prefix, name) in enumerate(names):
            if name == horizontal_name and (prefix, vertical_name) in names:
                pairs.append((index, names.index((prefix, vertical_name))))
    return pairs


def _find_column_sets(header: Sequence[str], names: Sequence[tuple[str, str]]) -> list[_ColumnSet]:
    starts = _find_column_pairs(names, _START_NAMES)
    ends = _find_column_pairs(names, _END_NAMES)
    if _find_column_pairs(names, ["x0 y0"]):  # corners that are numbered from 0
        second_corners = _find_column_pairs(names, ["x1 y1"])
        starts = [pair for pair in starts if pair not in second_corners]
        ends += second_corners
    sizes = _find_column_pairs(names, _SIZE_NAMES)
    # Beside bbox_width, or beside both corners, a plain width is the image's.
    sizes = [pair for pair in sizes if names[pair[0]][0]] or sizes
    sized_starts = starts
    if ends:
        has_second_set = bool(sizes) and len(starts) > len(ends)
        sized_starts = [pair for pair in starts if has_second_set and names[pair[0]][1] == "x"]
        starts = [pair for pair in starts if pair not in sized_starts]
    column_sets = [_ColumnSet(start + size, has_size=True) for start in sized_starts for size in sizes]
    column_sets += [_ColumnSet(start + end, has_size=False) for start in starts for end in ends]
    for column_set in column_sets:
        for index in column_set.indices:
            if names.count(names[index]) > 1:
                raise InputError(f"has more than one column named {header[index]}; keep one")
    return column_sets


def _check_unused_columns(
    header: Sequence[str], names: Sequence[tuple[str, str]], column_sets: Sequence[_ColumnSet]
) -> None:
    """Reject coordinate columns that belong to no complete set, and would therefore be ignored."""
    used_indices = {index for column_set in column_sets for index in column_set.indices}
    coordinate_names = {*" ".join(_START_NAMES + _END_NAMES).split(), "x3", "y3", "x4", "y4"}
    coordinate_names.remove("by")  # on its own, this column usually names an author
    unused_indices = [
        index
        for index, (prefix, name) in enumerate(names)
        if index not in used_indices and (name in coordinate_names or ("box" in prefix and name in set("0123")))
    ]
    centre_indices = [index for index, (_, name) in enumerate(names) if _CENTRE_NAME.fullmatch(name)]
    if len(centre_indices) > 1 and not column_sets:
        raise InputError(f"gives boxes by their centres, in {_join_column_names(header, centre_indices)}; {_REMEDY}")
    size_names = " ".join(_SIZE_NAMES).split()
    has_unused_size = not column_sets and any(name in size_names for _, name in names)
    is_ambiguous = all(header[index].casefold() in _AMBIGUOUS_NAMES for index in unused_indices)
    if len(unused_indices) > 1 or (unused_indices and (has_unused_size or not is_ambiguous)):
        raise InputError(
            f"has an incomplete or unknown set of box columns, with {_join_column_names(header, unused_indices)}; "
            f"{_REMEDY}, or rename columns that are not a box"
        )
