"""The labels of a session. The list on disk is their only record, and several processes may edit it."""

import contextlib
import json
import os
import threading
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import filelock
from pydantic import BaseModel

from dtex.datasets.labels import check_confusable_labels
from dtex.datasets.lists import MAX_LIST_BYTES
from dtex.datasets.samples import Sample
from dtex.errors import InputError
from dtex.images.geometry import Box
from dtex.io import paths
from dtex.io.directory import translate_errors
from dtex.io.outputs import resolve_location, write_outputs
from dtex.web.catalogue import SampleKey
from dtex.web.list_document import ListDocument, Row

_LOCK_TIMEOUT_SECONDS = 30


class Annotation(NamedTuple):
    """What the user has decided about one sample.

    Attributes
    ----------
    label : str or None
    is_skipped : bool
        Only without a label.
    sampled_from : int or None
        For a random check, the number of images that the sample was drawn from.
    """

    label: str | None = None
    is_skipped: bool = False
    sampled_from: int | None = None


NO_ANNOTATION = Annotation()


class Labels(NamedTuple):
    """An immutable snapshot of the store.

    Attributes
    ----------
    version : int
        It increases with each change.
    annotations : mapping of SampleKey to Annotation
        The list's rows in order, including those with an empty label, and then the skipped samples.
    classes : tuple of str
        In the order of their creation. A class need not have an image.
    """

    version: int
    annotations: Mapping[SampleKey, Annotation]
    classes: tuple[str, ...]


class _Sidecar(BaseModel):
    """What a list cannot hold: the order of the classes, and the skipped samples with their `sampled_from`."""

    classes: tuple[str, ...] = ()
    skipped: list[tuple[str, Box | None, int | None]] = []


def _read_optional_file(path: str) -> bytes:
    with translate_errors("read", path), contextlib.suppress(FileNotFoundError):
        return paths.read_file(path, limit=MAX_LIST_BYTES)
    return b""


def _is_compatible(name: str, used_names: Collection[str]) -> bool:
    """Return False for a class that another program has respelled in the list, such as oak beside Oak."""
    try:
        if name not in used_names:
            check_confusable_labels([*used_names, name])
    except InputError:
        return False
    return True


class LabelStore:
    """Reads and writes a list, and a hidden file beside it.

    Parameters
    ----------
    source : str
        The list's local path. It need not exist.
    encoding : str, optional
        As for `ListDocument`.
    """

    def __init__(self, source: str, encoding: str | None = None) -> None:
        self.source = source
        self._encoding = encoding
        self._path = resolve_location(source)
        directory, name = os.path.split(self._path)
        self._sidecar_path = os.path.join(directory, f".{name}.review.json")
        self._file_lock = filelock.FileLock(os.path.join(directory, f".{name}.lock"), timeout=_LOCK_TIMEOUT_SECONDS)
        self._thread_lock = threading.RLock()
        self._contents: tuple[bytes, bytes] | None = None
        self._document = ListDocument(source, b"")
        self._sidecar = _Sidecar()
        self._labels = Labels(0, {}, ())
        self._appended_keys: set[SampleKey] = set()

    def read_labels(self) -> Labels:
        """Return the labels that are on disk now. Raise InputError if another program has made the list invalid."""
        with self._thread_lock:
            # The content is compared, because two writes can have the same size and modification time.
            contents = (_read_optional_file(self._path), _read_optional_file(self._sidecar_path))
            if contents != self._contents:
                self._load_contents(*contents)
                self._contents = contents
            return self._labels

    def read_samples(self) -> dict[SampleKey, Sample]:
        """Return the sample of each row, in order, with its label or None."""
        with self._thread_lock:
            self.read_labels()
            return {key: row.sample for key, row in self._document.rows.items()}

    @contextlib.contextmanager
    def lock_labels(self) -> Iterator[Labels]:
        """Exclude other threads and processes, and yield the current labels. Call `write_changes` in the block."""
        with self._thread_lock, contextlib.ExitStack() as stack:
            with translate_errors("lock", self.source):
                stack.enter_context(self._file_lock)
            yield self.read_labels()

    def write_changes(
        self, changes: Mapping[SampleKey, Annotation], classes: tuple[str, ...], samples: Mapping[SampleKey, Sample]
    ) -> None:
        """Store annotations durably. If it raises, the list is unchanged.

        Parameters
        ----------
        changes : mapping of SampleKey to Annotation
        classes : tuple of str
            The new order of the classes, which includes every label.
        samples : mapping of SampleKey to Sample
            The samples of `changes` that may have no row yet.
        """
        assert self._contents is not None
        list_content, sidecar_content = self._contents
        self._contents = None  # so that the next read discards a partial edit
        contents = {}
        if self._edit_document(changes, samples) or not list_content:
            list_content = contents[self._path] = self._document.encode_content()
        skipped = [entry for entry in self._sidecar.skipped if entry[:2] not in changes]
        skipped += [(*key, change.sampled_from) for key, change in changes.items() if change.is_skipped]
        if classes != self._sidecar.classes or skipped != self._sidecar.skipped:
            self._sidecar = _Sidecar(classes=classes, skipped=skipped)
            sidecar_content = contents[self._sidecar_path] = json.dumps(self._sidecar.model_dump()).encode()
        write_outputs(contents)

        annotations = {**self._labels.annotations, **changes}
        for key, change in changes.items():
            if change == NO_ANNOTATION and key not in self._document.rows:
                del annotations[key]
        self._labels = Labels(self._labels.version + 1, annotations, classes)
        self._contents = (list_content, sidecar_content)

    def _edit_document(self, changes: Mapping[SampleKey, Annotation], samples: Mapping[SampleKey, Sample]) -> bool:
        """Apply `changes` to the rows, and return whether any has changed. Only a row added here is ever deleted."""
        document = self._document
        rows = {}
        for key, change in changes.items():
            old_row = document.rows.get(key)
            if change.label is None and (old_row is None or old_row.sample.label is None):
                continue
            if old_row is None:
                self._appended_keys.add(key)
            sample = replace(old_row.sample if old_row else samples[key], label=change.label)
            rows[key] = Row(sample, None if change.label is None else change.sampled_from)
        if rows:
            document.set_rows(rows)
        for key, row in rows.items():
            if row.sample.label is None and key in self._appended_keys:
                document.remove_row(key)
        return bool(rows)

    def _load_contents(self, list_content: bytes, sidecar_content: bytes) -> None:
        self._contents = None
        self._document = ListDocument(self.source, list_content, self._encoding)
        try:
            # Deleting the list starts afresh.
            self._sidecar = _Sidecar.model_validate(
                json.loads(sidecar_content) if list_content and sidecar_content else {}
            )
        except ValueError:
            raise InputError(f"{self._sidecar_path!r} is damaged; delete it. It holds no labels.") from None
        annotations = {
            key: NO_ANNOTATION if sample.label is None else Annotation(sample.label, sampled_from=sampled_from)
            for key, (sample, sampled_from) in self._document.rows.items()
        }
        for path, box, sampled_from in self._sidecar.skipped:
            if annotations.get((path, box), NO_ANNOTATION).label is None:
                annotations[path, box] = Annotation(is_skipped=True, sampled_from=sampled_from)
        used_names = dict.fromkeys(label for label, _, _ in annotations.values() if label is not None)
        stored_names = [name for name in self._sidecar.classes if _is_compatible(name, used_names)]
        self._labels = Labels(self._labels.version + 1, annotations, tuple(dict.fromkeys([*stored_names, *used_names])))
