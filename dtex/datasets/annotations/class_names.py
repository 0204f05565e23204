"""Turn the labels in the files into classes, according to ``--background`` and ``--classes``."""

import logging
from collections.abc import Collection, Iterable, Mapping
from typing import Any

lazy from PIL import ImageColor

from dtex.datasets.annotations.regions import Label
from dtex.datasets.labels import check_confusable_labels
from dtex.datasets.listing import make_natural_sort_key
from dtex.errors import InputError
from dtex.io.path_lookup import normalise_text

#: Text such as ``1=oxide,2=crack``, or the same pairs as a mapping.
type ClassesArgument = str | Mapping[Any, Any] | None

MAX_CLASS_COUNT = 250

_MAX_LISTED_NAMES = 8
# The labels with which LabelMe and CVAT name the pixels outside every shape, and those to leave out.
BACKGROUND_LABEL = Label("_background_")
_IGNORED_NAME = "__ignore__"

_logger = logging.getLogger(__name__)


class ClassNames:
    """The names that the user gave.

    Attributes
    ----------
    background : str or None
        The class of the pixels outside every region.
    names_by_key : dict of str to str
        Keyed by number, colour or the file's own name. An empty name leaves the pixels unlabelled.
    """

    def __init__(self, background: str | None, classes: ClassesArgument) -> None:
        self.background = None if background is None else _normalise_name(background)
        if self.background == "":
            raise InputError(f"background must be a class name, such as matrix; got background={background!r}.")
        self.names_by_key: dict[str, str] = {}
        for key, name in _parse_pairs(classes):
            if self.names_by_key.setdefault(key, name) != name:
                raise InputError(f"classes names {key} twice; got classes={classes!r}; keep one name.")

    def get_name(self, label: Label) -> str:
        """Return the class of a label, or an empty string if its pixels stay unlabelled."""
        key = self._find_key(label)
        if key is not None:
            return self.names_by_key[key]
        if label.name == BACKGROUND_LABEL.name and self.background:
            return self.background
        return "" if label.name == _IGNORED_NAME else _normalise_name(label.name)

    def has_name(self, label: Label) -> bool:
        """Return whether `classes` names a label."""
        return self._find_key(label) is not None

    def report_unused_keys(self, labels: Collection[Label]) -> None:
        """Log a warning if `classes` names a value that no annotation has."""
        used_keys = set(map(self._find_key, labels))
        if unused_keys := [key for key in self.names_by_key if key not in used_keys]:
            names = format_names(label.name for label in labels if label.name)
            _logger.warning(
                "--classes names %s, which no annotation has; they have %s.", format_names(unused_keys), names
            )

    def _find_key(self, label: Label) -> str | None:
        label_keys = [_normalise_name(label.name), *label.aliases]
        for label_key in label_keys:
            if label_key in self.names_by_key:
                return label_key
        return next((key for key in self.names_by_key if parse_colour(key) in label_keys), None)


def sort_classes(names: Iterable[str], source: str) -> list[str]:
    """Return the distinct class names in natural order. Raise InputError if they are too many or confusable."""
    classes = sorted(set(names) - {""}, key=make_natural_sort_key)
    if len(classes) > MAX_CLASS_COUNT:
        raise InputError(
            f"{source} has {len(classes):,} classes, over the limit of {MAX_CLASS_COUNT}; "
            "give each class one value or name, not each object."
        )
    check_confusable_labels(classes)
    return classes


def parse_colour(text: str) -> str | None:
    """Return a CSS colour, such as ``red`` or ``#F00``, in the form ``#ff0000``, or None if `text` is not one."""
    try:
        return "#" + bytes(ImageColor.getrgb(text)[:3]).hex()
    except ValueError:
        return None


def format_names(names: Iterable[str]) -> str:
    """Return the first few distinct names, quoted, for a message."""
    distinct_names = sorted(set(names), key=make_natural_sort_key)
    text = ", ".join(map(repr, distinct_names[:_MAX_LISTED_NAMES]))
    omitted_count = len(distinct_names) - _MAX_LISTED_NAMES
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def _normalise_name(name: object) -> str:
    return normalise_text(str(name)).strip()


def _parse_pairs(classes: ClassesArgument) -> list[tuple[str, str]]:
    if classes is None:
        return []
    if isinstance(classes, Mapping):
        return [(_normalise_name(key), _normalise_name("" if name is None else name)) for key, name in classes.items()]
    items = [item.partition("=") for item in str(classes).split(",") if item.strip()]
    if not isinstance(classes, str) or not items or not all(key.strip() and sign for key, sign, _ in items):
        raise InputError(f"classes must be pairs such as '1=oxide,2=crack'; got classes={classes!r}.")
    return [(_normalise_name(key), _normalise_name(name)) for key, _, name in items]
