"""Select the columns of a list or DataFrame that give the path, the label and the group."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from dtex.datasets.column_names import ID_NAME, LABEL_NAME, METADATA_NAME, PATH_NAME, normalise_column_name
from dtex.datasets.list_header import has_image_suffix
from dtex.errors import InputError
from dtex.io import paths

type Rows = Callable[[], Iterable[Sequence[str]]]  # each call starts from the first row

_INSPECTED_ROW_COUNT = 50
_MAX_LISTED_COLUMNS = 10
# An integer, a float as spreadsheets or numpy.savetxt write it, or a Boolean.
_TRUE_VALUE = re.compile(r"1(?:[.,]0+)?(?:e\+?0+)?|true", re.IGNORECASE)
_FALSE_VALUE = re.compile(r"0(?:[.,]0+)?(?:e\+?0+)?|false|", re.IGNORECASE)
_UNLABELLED_CLASS = "Unlabeled"  # Roboflow's one-hot column for the images without a class
_STRUCTURED_LABEL = re.compile(r"""\[?\{\s*["']\w+["']\s*:""")

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ListOptions:
    """How a list is read.

    Attributes
    ----------
    encoding : str or None
        The name of a Python codec. By default it is detected.
    path_column, label_column : str or None
        A column's name, or its position from 1. By default it is recognised by its name or its values.
    requires_labels : bool
        Whether labels that are ambiguous are an error. Otherwise they are omitted.
    """

    encoding: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    requires_labels: bool = False


@dataclass(frozen=True)
class ListColumns:
    """The indices of a table's columns, or None for those that it lacks.

    `classes` maps the index of each one-hot column to its class. It is empty if there is a `label` column.
    Unless `requires_labels`, a row whose label is invalid has none.
    """

    path: int
    path_root: int | None
    group: int | None
    label: int | None
    classes: Mapping[int, str]
    requires_labels: bool

    def parse_label(self, cells: Sequence[str]) -> str | None:
        """Return a row's label, or None. An InputError continues a sentence whose subject is the row."""
        try:
            return self._parse_label(cells)
        except InputError:
            if self.requires_labels:
                raise
            return None

    def _parse_label(self, cells: Sequence[str]) -> str | None:
        if self.label is not None:
            if _STRUCTURED_LABEL.match(cells[self.label]):
                raise InputError(
                    f"has the label {cells[self.label][:40]!r}, which holds several choices or regions; "
                    "give one class name in each row"
                )
            return cells[self.label] or None
        if not any(cells[index] for index in self.classes):
            return None
        labels = [label for index, label in self.classes.items() if _parse_flag(cells[index])]
        if len(labels) != 1:
            raise InputError(
                f"has a 1 in {len(labels)} of the one-hot columns ({_join_names(labels or self.classes.values())}); "
                "mark exactly one class, or name a column with --label-column"
            )
        return None if labels == [_UNLABELLED_CLASS] else labels[0]


def select_columns(
    header: Sequence[str], iter_rows: Rows, subject: str, options: ListOptions, *, has_header: bool = True
) -> ListColumns:
    """Select the columns of a table.

    Parameters
    ----------
    header : sequence of str
        The columns' names.
    iter_rows : callable
        Returns the rows, each with a cell of text for each column.
    subject : str
        The table's name, which starts each message.
    options : ListOptions
    has_header : bool
        Whether the names are the table's own, which one-hot columns need.

    Returns
    -------
    ListColumns

    Raises
    ------
    InputError
        If no column or several could give the path, or if several could give the labels that `options` requires.
    """
    selector = _ColumnSelector([cell.strip() for cell in header], iter_rows, subject)
    path_index = selector.find_path_column(options.path_column)
    label_index, classes = selector.find_label_columns(options, path_index, allows_one_hot=has_header)
    root_index = selector.find_column("path_root")
    group_index = selector.find_column("group")
    return ListColumns(path_index, root_index, group_index, label_index, classes, options.requires_labels)


@lru_cache
def _parse_flag(cell: str) -> bool | None:
    """Return the value of a one-hot cell, or None if `cell` is not one."""
    if _TRUE_VALUE.fullmatch(cell):
        return True
    return False if _FALSE_VALUE.fullmatch(cell) else None


def _join_names(names: Iterable[str]) -> str:
    return ", ".join(map(repr, islice(names, _MAX_LISTED_COLUMNS)))


class _ColumnSelector:
    def __init__(self, header: Sequence[str], iter_rows: Rows, subject: str) -> None:
        self._header = header
        self._names = [normalise_column_name(name) for name in header]
        self._iter_rows = iter_rows
        self._subject = subject

    def find_column(self, name: str) -> int | None:
        """Return the index of the column called `name` in any letter case, or None."""
        indices = [index for index, cell in enumerate(self._header) if cell.casefold() == name.strip().casefold()]
        if len(indices) > 1:
            raise InputError(f"{self._subject} has more than one column named {name}; keep one.")
        return indices[0] if indices else None

    def find_path_column(self, chosen_name: str | None) -> int:
        """Return the index of the column that names the images."""
        if chosen_name is not None:
            return self._find_chosen_column(chosen_name, "--path-column")
        rows = list(islice(self._iter_rows(), _INSPECTED_ROW_COUNT))
        image_columns = [
            index
            for index in range(len(self._header))
            if 2 * sum(has_image_suffix(row[index]) or paths.is_url(row[index]) for row in rows) > len(rows)
        ]
        path_columns = self._match_columns(PATH_NAME)
        id_columns = self._match_columns(ID_NAME)
        named_image_columns = [index for index in image_columns if index in path_columns + id_columns]
        candidates = named_image_columns or path_columns or sorted(image_columns + id_columns)
        index = self._select_candidate(candidates, "path", is_required=True)
        if index is None and len(self._header) > 1:
            raise InputError(
                f"{self._subject} has no column named path, filename, image or id among {_join_names(self._header)}; "
                "name the column of the images with --path-column."
            )
        return index or 0

    def find_label_columns(
        self, options: ListOptions, path_index: int, *, allows_one_hot: bool
    ) -> tuple[int | None, dict[int, str]]:
        """Return the index of the label column, or else the classes of the one-hot columns."""
        if options.label_column is not None:
            return self._find_chosen_column(options.label_column, "--label-column"), {}
        other_columns = [
            index
            for index, name in enumerate(self._names)
            if index != path_index and not (METADATA_NAME.fullmatch(name) or ID_NAME.fullmatch(name))
        ]
        label_columns = [index for index in self._match_columns(LABEL_NAME) if index != path_index]
        if allows_one_hot and self.find_column("label") is None:
            classes = self._find_one_hot_columns(other_columns)
            # A class can have the name of a label column, as in target,background.
            if classes and set(label_columns) <= classes.keys():
                return None, classes
        if label_columns or not options.requires_labels or not other_columns:
            return self._select_candidate(label_columns, "label", is_required=options.requires_labels), {}
        if len(other_columns) > 1:
            raise InputError(
                f"{self._subject} has no column named label or class; choose one of "
                f"{self._join_columns(other_columns)} with --label-column, or use --label-pattern."
            )
        self._log_choice("label", other_columns[0], "has no column named label")
        return other_columns[0], {}

    def _match_columns(self, pattern: re.Pattern[str]) -> list[int]:
        return [index for index, name in enumerate(self._names) if pattern.fullmatch(name)]

    def _join_columns(self, indices: Iterable[int]) -> str:
        return _join_names(self._header[index] for index in indices)

    def _find_chosen_column(self, name: str, option: str) -> int:
        index = self.find_column(name)
        if index is None and name.isdecimal() and 1 <= int(name) <= len(self._header):
            index = int(name) - 1
        if index is None:
            raise InputError(
                f"{self._subject} has no column {name!r} for {option}; choose one of {_join_names(self._header)}."
            )
        return index

    def _select_candidate(self, candidates: Sequence[int], role: str, *, is_required: bool) -> int | None:
        """Return the column called `role`, or else the only candidate. Columns with equal cells count as one."""
        selected_index = self.find_column(role)
        is_named = selected_index is not None
        if selected_index is None:
            if not candidates:
                return None
            selected_index = candidates[0]
        alternatives = [
            index
            for index in candidates
            if index != selected_index and any(row[index] != row[selected_index] for row in self._iter_rows())
        ]
        if not alternatives:
            return selected_index
        if not is_required:
            return selected_index if is_named else None
        column_names = self._join_columns([selected_index, *alternatives])
        finding = f"has several columns that could give the {role}, {column_names}"
        if not is_named:
            raise InputError(f"{self._subject} {finding}; choose one with --{role}-column, or rename it to {role}.")
        self._log_choice(role, selected_index, finding)
        return selected_index

    def _log_choice(self, role: str, index: int, finding: str) -> None:
        subject = paths.redact_url(self._subject)
        _logger.warning("%s %s; using %r. To choose, give --%s-column.", subject, finding, self._header[index], role)

    def _find_one_hot_columns(self, candidates: Sequence[int]) -> dict[int, str]:
        """Return the class of each candidate that holds only 0 and 1, if there are several."""
        indices = list(candidates)
        used_indices: set[int] = set()
        for row in self._iter_rows():
            indices = [index for index in indices if _parse_flag(row[index]) is not None]
            if len(indices) < 2:
                return {}
            used_indices.update(index for index in indices if row[index])
        classes = {index: self._header[index] for index in indices if index in used_indices}
        # pandas.get_dummies prefixes each class with the name of its column.
        prefixes = {name.partition("_")[0] if "_" in name else "" for name in classes.values()}
        if len(prefixes) == 1 and LABEL_NAME.fullmatch(prefixes.pop().casefold()):
            classes = {index: name.partition("_")[2] for index, name in classes.items()}
        return classes if len(classes) > 1 else {}
