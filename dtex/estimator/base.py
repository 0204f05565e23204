"""The estimator's state: its model's working copy, pickling, cloning and display."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dtex.estimator.arguments import Location, convert_location
from dtex.execution.connection import ExecutionOptions
from dtex.execution.runner import Runner, ignore_progress
from dtex.io.directory import Directory
from dtex.model.manifest import BaseManifest
from dtex.model.reader import Model
from dtex.model.revisions import RevisionHistory
from dtex.model.working_copy import WorkingCopy, read_model_files, write_model_files
from dtex.model.writer import copy_model
from dtex.redaction import redact_url
from dtex.storage.feature_cache import FeatureCache
from dtex.storage.scratch import create_temporary_directory
from dtex.tasks.inputs import Dataset, DiscoveryOptions, collect_samples
lazy from dtex.reporting.progress import show_progress

_UNPICKLED_ATTRIBUTES = ("model_", "_working_copy", "_history", "_training_arrays")


class ModelEstimator[M: BaseManifest](BaseEstimator):
    """An estimator whose fitted state is a stored model. A subclass's constructor sets the parameters."""

    settings: Mapping[str, Any] | None
    seed: int | None
    scheduler: Any
    workers: int | None
    store: Location | None
    progress: bool

    model_: Model[M]
    _manifest_class: type[M]
    _working_copy: WorkingCopy | None = None
    _history = RevisionHistory()

    def __repr__(self, *arguments: Any, **options: Any) -> str:
        return redact_url(BaseEstimator.__repr__(self._redact_parameters(), *arguments, **options))

    def _get_params_html(self, *arguments: Any, **options: Any) -> Any:
        """Return the table of parameters that scikit-learn shows in a notebook, without credentials."""
        return BaseEstimator._get_params_html(self._redact_parameters(), *arguments, **options)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.input_tags.string = True
        return tags

    def __sklearn_clone__(self) -> Self:
        """Share the scheduler with the clone, because a `distributed.Client` cannot be copied."""
        cloned: Self = BaseEstimator.__sklearn_clone__(self._replace_attributes(scheduler=None))
        cloned.scheduler = self.scheduler
        return cloned

    def __getstate__(self) -> dict[str, Any]:
        """Include the model's files, because their directory may be temporary. Replace a client by its address."""
        state = {key: value for key, value in super().__getstate__().items() if key not in _UNPICKLED_ATTRIBUTES}
        if hasattr(self.scheduler, "scheduler_info") and hasattr(self.scheduler, "submit"):
            state["scheduler"] = self.scheduler.scheduler.address
        if self._history.revisions:
            state["_history"] = dict(vars(self._history))  # built-in types, so that a pickle names no private class
        if hasattr(self, "model_"):
            state["_files"] = read_model_files(self.model_)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes = {key: value for key, value in state.items() if key not in ("_files", "_history")}
        super().__setstate__({"progress": False} | attributes)
        if "_history" in state:
            self._history = RevisionHistory(**state["_history"])
        if "_files" in state:
            with self._create_model_directory() as directory:
                self._set_model(write_model_files(directory, state["_files"], self._manifest_class))

    def save(self, path: Location) -> None:
        """Write the model in the format that the commands use.

        Parameters
        ----------
        path : path or URL
            A new or empty directory, or a model to replace.

        Raises
        ------
        InputError
            If this model was loaded from or saved to `path`, and another job has written there since. Nothing changes.
        """
        self._check_trained()
        path = convert_location("path", path)
        saved = copy_model(self.model_, path, self._history.find_base(Directory.from_location(path)))
        self._history = self._history.record_model(saved)
        if saved.directory.get_canonical_location() == self.model_.directory.get_canonical_location():
            self.model_ = saved

    @classmethod
    def load(cls, path: Location, **parameters: Any) -> Self:
        """Open a stored model.

        Parameters
        ----------
        path : path or URL
            A directory that `save` or ``dtex train`` wrote.
        **parameters
            The `scheduler`, `workers`, `store` and `progress` of the new object.

        Returns
        -------
        Self
            A fitted object with the stored model's preset, settings and seed.
        """
        model = Model.open(convert_location("path", path), cls._manifest_class)
        estimator = cls(**cls._list_recipe_parameters(model.manifest), **parameters)
        estimator._history = RevisionHistory().record_model(model)
        return estimator._set_model(model)

    @staticmethod
    def _list_recipe_parameters(manifest: M) -> dict[str, Any]:
        """Return the constructor's arguments that give the recipe of `manifest`."""
        raise NotImplementedError

    def _collect_samples(
        self,
        images: Any,
        labels: Any = None,
        groups: Any = None,
        discovery: Mapping[str, Any] = frozendict(),
        *,
        labelled: bool = False,
    ) -> Dataset:
        options = DiscoveryOptions.from_arguments(**discovery)
        return collect_samples(images, labels, groups, options, labelled=labelled, model=getattr(self, "model_", None))

    @contextlib.contextmanager
    def _open_runner(self) -> Iterator[Runner]:
        options = ExecutionOptions(self.scheduler, self.workers, self.store)
        if self._working_copy:
            self._working_copy.renew_lease()
        with contextlib.ExitStack() as stack:
            progress = (
                stack.enter_context(show_progress(partial(print, file=sys.stderr)))
                if self.progress
                else ignore_progress
            )
            yield stack.enter_context(options.open_runner(progress))

    @contextlib.contextmanager
    def _create_model_directory(self) -> Iterator[Directory]:
        """Yield a directory for the next model, which the workers can see. It lasts while it holds this one's model."""
        if ExecutionOptions(self.scheduler).is_local:
            directory = create_temporary_directory()
        else:
            directory = FeatureCache.from_location(self.store).get_scratch_directory()
        self._working_copy = self._working_copy or WorkingCopy()
        with self._working_copy.replace_directory(directory):
            yield directory

    def _set_model(self, model: Model[M]) -> Self:
        self.model_ = model
        return self

    def _check_trained(self) -> None:
        check_is_fitted(self)

    def _replace_attributes(self, **attributes: Any) -> Self:
        """Return a shallow copy with other attributes. `copy.copy` would copy the model's files."""
        replica = object.__new__(type(self))
        replica.__dict__ = self.__dict__ | attributes
        return replica

    def _redact_parameters(self) -> Self:
        """Return a copy to display. scikit-learn truncates long values, after which a URL cannot be redacted."""
        return self._replace_attributes(
            **{name: _redact_value(getattr(self, name)) for name in ("settings", "scheduler", "store")}
        )


def _redact_value(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _redact_value(element) for key, element in value.items()}
    return redact_url(value) if isinstance(value, str) else value
