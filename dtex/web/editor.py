"""The user's edits: labelling, skipping, changing classes and undoing. None overwrites a change made elsewhere."""

import itertools
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from cachetools import FIFOCache

from dtex.datasets.labels import check_confusable_labels
from dtex.errors import InputError
from dtex.io.path_lookup import normalise_text
from dtex.redaction import redact_url
from dtex.web.catalogue import Catalogue, SampleKey
from dtex.web.label_store import NO_ANNOTATION, Annotation, Labels, LabelStore

MAX_NAME_LENGTH = 200
MAX_UNDO_COUNT = 10_000


class LabelChange(NamedTuple):
    """A new annotation for the sample `id`, which applies only if its label is still `expected_label`."""

    id: int
    expected_label: str | None
    annotation: Annotation


class EditResult(NamedTuple):
    """The id that undoes an edit (None if nothing changed), the samples concerned, and how many had changed already."""

    edit_id: int | None
    keys: list[SampleKey]
    conflict_count: int = 0


class _Edit(NamedTuple):
    old_annotations: dict[SampleKey, Annotation]
    new_annotations: dict[SampleKey, Annotation]
    old_classes: tuple[str, ...]
    new_classes: tuple[str, ...]


def parse_class_name(text: str) -> str:
    """Return `text` trimmed and in NFC, as lists are read. Raise InputError if it is empty, long or not one line."""
    name = normalise_text(text.strip())
    has_control_character = any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in name)
    if not name or len(name) > MAX_NAME_LENGTH or has_control_character:
        raise InputError(
            f"A class name must be one line of 1 to {MAX_NAME_LENGTH} characters; got {text[:MAX_NAME_LENGTH]!r}."
        )
    if redact_url(name) != name:
        raise InputError(f"The class name {name!r} is a URL with credentials, which dtex never stores; choose another.")
    return name


class LabelEditor:
    """Applies each edit to the labels that are on disk at that moment, and remembers how to undo it.

    Parameters
    ----------
    store : LabelStore
    catalogue : Catalogue
    fixed_classes : collection of str
        The classes of the starting model. They always exist, and cannot be renamed.
    """

    def __init__(self, store: LabelStore, catalogue: Catalogue, fixed_classes: Collection[str] = ()) -> None:
        self._store = store
        self._catalogue = catalogue
        self._fixed_classes = fixed_classes
        self._edits: FIFOCache[int, _Edit] = FIFOCache(MAX_UNDO_COUNT)
        self._edit_ids = itertools.count()

    def list_classes(self, labels: Labels) -> tuple[str, ...]:
        """Return every class, in the order of the page's number keys."""
        return tuple(dict.fromkeys([*labels.classes, *self._fixed_classes]))

    def set_labels(self, changes: Sequence[LabelChange]) -> EditResult:
        """Label, skip or clear samples, creating any new class. A corrected random check remains a check."""
        with self._store.lock_labels() as labels:
            classes = self.list_classes(labels)
            keys = [self._catalogue.keys[change.id] for change in changes]
            annotations = {}
            conflict_count = 0
            for key, (_, expected_label, annotation) in zip(keys, changes, strict=True):
                current = labels.annotations.get(key, NO_ANNOTATION)
                if current.label not in (expected_label, annotation.label):
                    conflict_count += 1
                    continue
                if annotation.label is not None:
                    name = annotation.label if annotation.label in classes else parse_class_name(annotation.label)
                    classes = _include_class(classes, name)
                    annotation = Annotation(name, sampled_from=annotation.sampled_from or current.sampled_from)
                annotations[key] = annotation
            return EditResult(self._commit_edit(labels, annotations, classes), keys, conflict_count)

    def add_class(self, name: str) -> EditResult:
        """Create a class that has no image yet."""
        with self._store.lock_labels() as labels:
            classes = _include_class(self.list_classes(labels), parse_class_name(name))
            return EditResult(self._commit_edit(labels, {}, classes), [])

    def rename_class(self, name: str, new_name: str, *, allows_merge: bool) -> EditResult:
        """Change the label of every row of a class. If `new_name` exists, the two are merged."""
        with self._store.lock_labels() as labels:
            classes = self._list_classes_for_removal(labels, name)
            new_name = new_name if new_name in classes else parse_class_name(new_name)
            if new_name != name and new_name in classes and not allows_merge:
                raise InputError(f"The class {new_name!r} exists already; merge into it, or choose another name.")
            other_classes = tuple(other for other in classes if other != name)
            if new_name in other_classes:
                classes = other_classes
            else:
                _include_class(other_classes, new_name)
                classes = tuple(new_name if other == name else other for other in classes)
            annotations = {
                key: annotation._replace(label=new_name)
                for key, annotation in labels.annotations.items()
                if annotation.label == name
            }
            return EditResult(self._commit_edit(labels, annotations, classes), [])

    def delete_class(self, name: str) -> EditResult:
        """Remove a class that has no image."""
        with self._store.lock_labels() as labels:
            classes = self._list_classes_for_removal(labels, name)
            if any(annotation.label == name for annotation in labels.annotations.values()):
                raise InputError(f"The class {name!r} has images; merge it into another class, or clear their labels.")
            return EditResult(self._commit_edit(labels, {}, tuple(other for other in classes if other != name)), [])

    def undo_edit(self, edit_id: int) -> EditResult:
        """Revert an edit, except for the samples that have changed since. Undoing the result redoes the edit."""
        with self._store.lock_labels() as labels:
            if edit_id not in self._edits:
                raise InputError(f"Only the last {MAX_UNDO_COUNT:,} edits can be undone; got edit_id={edit_id}.")
            edit = self._edits[edit_id]
            annotations = {
                key: annotation
                for key, annotation in edit.old_annotations.items()
                if labels.annotations.get(key, NO_ANNOTATION) == edit.new_annotations[key]
            }
            classes = self.list_classes(labels)
            if classes == edit.new_classes:
                classes = edit.old_classes
            used_names = dict.fromkeys(
                annotation.label for annotation in {**labels.annotations, **annotations}.values()
            )
            for name in filter(None, used_names):
                classes = _include_class(classes, name)
            conflict_count = len(edit.old_annotations) - len(annotations)
            return EditResult(self._commit_edit(labels, annotations, classes), list(annotations), conflict_count)

    def _list_classes_for_removal(self, labels: Labels, name: str) -> tuple[str, ...]:
        if name in self._fixed_classes:
            raise InputError(f"The class {name!r} belongs to --model, and cannot be renamed; relabel its images.")
        if name not in labels.classes:
            raise InputError(f"There is no class {name!r}; it may have been renamed in another tab.")
        return self.list_classes(labels)

    def _commit_edit(
        self, labels: Labels, annotations: Mapping[SampleKey, Annotation], classes: tuple[str, ...]
    ) -> int | None:
        old_annotations = {key: labels.annotations.get(key, NO_ANNOTATION) for key in annotations}
        changes = {key: annotation for key, annotation in annotations.items() if annotation != old_annotations[key]}
        old_classes = self.list_classes(labels)
        if not changes and classes == old_classes:
            return None
        catalogue = self._catalogue
        samples = {key: catalogue.samples[catalogue.ids[key]] for key in changes if key in catalogue.ids}
        self._store.write_changes(changes, classes, samples)
        edit_id = next(self._edit_ids)
        self._edits[edit_id] = _Edit({key: old_annotations[key] for key in changes}, changes, old_classes, classes)
        return edit_id


def _include_class(classes: tuple[str, ...], name: str) -> tuple[str, ...]:
    """Return `classes` with `name`. Raise InputError if training would confuse it with another."""
    if name in classes:
        return classes
    check_confusable_labels([*classes, name])
    return (*classes, name)
