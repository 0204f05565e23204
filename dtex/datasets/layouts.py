"""Reject directory layouts that do not represent classes, such as splits and annotations."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from dtex.datasets.samples import Sample
from dtex.errors import InputError
from dtex.io import paths
from dtex.io.path_lookup import normalise_text

_SPLIT_WORDS = frozenset(
    {"train", "training", "trainval", "test", "testing", "val", "valid", "validation", "dev", "eval", "evaluation"}
)
# Words that qualify a directory's role, as in train_masks, imagesTr or ann_dir.
_QUALIFIERS = _SPLIT_WORDS | {"set", "dir", "tr", "ts", "png", "jpg", "jpeg", "tif", "binary", "semantic", "instance"}
_IMAGE_NAME = re.compile(r"(?:jpeg|png|raw|rgb|original|input|left)?(?:image|img)s?(?:bit)?")
# These can also name a class, so they apply only if no sibling is an ordinary class.
_AMBIGUOUS_IMAGE_NAME = re.compile(
    r"(?:raw|rgb|data|(?:original|input|source|photo|picture|frame|scan|tile)s?|patches)"
)
_ANNOTATION_NAME = re.compile(
    r"groundtruths?(?:masks?|images?)?|segmentation(?:class|object|mask)\w*|gt(?:fine|coarse)"
)
_AMBIGUOUS_ANNOTATION_NAME = re.compile(
    r"(?:gt|seg|segmentation|label|class|pixel)?"
    r"(?:mask|label|annotation|annot|anno|ann|gt|seg|segmentation|segmap|labelmap|trimap|target|truth|stroke|scribble)"
    r"s?(?:images?|imgs?)?"
)
_MASK_FILE = re.compile(r"(.+)([-_. ](?:mask|gt|label|seg|segmentation|anno|annotation)s?)", re.IGNORECASE)
_PIXEL_REMEDY = "To label each pixel, give the masks as --annotations."
_LIST_REMEDY = "a CSV list with the columns path,label and, for regions, x,y,width,height"


def check_no_annotations(root: str, relative_paths: Collection[str], subdirectories: Iterable[str] = ()) -> None:
    """Reject masks and annotations among the training images.

    Parameters
    ----------
    root : str
        The directory as the user wrote it, for messages.
    relative_paths : collection of str
        The images below `root`, with forward slashes.
    subdirectories : iterable of str
        The names of the subdirectories of `root`, including those without images.

    Raises
    ------
    InputError
        For the first annotation directory or mask file.
    """
    image_directories = _find_parent_directories(relative_paths)
    for parent, names in _build_tree([*image_directories, *subdirectories]).items():
        for name in names:
            if _is_annotation_directory(name, names, has_sibling_images=parent in image_directories):
                path = _join_child_path(root, parent, name)
                remedy = _suggest_source(root, parent, name, names)
                raise InputError(f"{path!r} contains masks or annotations, not a class; {remedy}. {_PIXEL_REMEDY}")
    _check_no_mask_files(root, relative_paths)


def check_no_split_labels(root: str, relative_paths: Collection[str], labels: Collection[str | None]) -> None:
    """Reject `labels`, which are directory names in `relative_paths`, if they are the names of splits."""
    tree = _build_tree(_find_parent_directories(relative_paths))
    names = [name for name in dict.fromkeys(labels) if name]
    splits = [name for name in names if find_split_names(name)]
    training_split = next(filter(_is_training_split, splits), None)
    has_train_and_test = training_split is not None and not all(map(_is_training_split, splits))
    has_only_splits = splits == names and (has_train_and_test or all(map(is_split_name, names)))
    if splits and (has_only_splits or (has_train_and_test and training_split in tree)):
        qualifier = "only " if has_only_splits else ""
        split_list = " and ".join(f"{name}/" for name in splits)
        suggestion = _locate_directory(root, tree, training_split or splits[0])
        raise InputError(
            f"{root or '.'!r} contains {qualifier}{split_list}, which name splits and not classes; use {suggestion!r}."
        )


def check_no_merged_classes(root: str, relative_paths: Collection[str]) -> None:
    """Reject a glob such as ``*/images/*.png``, whose parent directories would merge all classes into one."""
    directories_by_name = defaultdict(list)
    for directory in _find_parent_directories(relative_paths):
        directories_by_name[directory.rpartition("/")[2]].append(directory)
    for name, directories in directories_by_name.items():
        if len(directories) > 1 and _IMAGE_NAME.fullmatch(_strip_qualifiers(name)):
            first_path = paths.join_path(root, directories[0])
            second_path = paths.join_path(root, directories[1])
            raise InputError(
                f"{first_path!r} and {second_path!r} would be one class, {name!r}; "
                f"use --label-pattern '([^/]+)/{re.escape(name)}/', or give {_LIST_REMEDY}."
            )


def check_class_directories(root: str, subdirectories: Iterable[str], samples: Collection[Sample]) -> None:
    """Reject images that are directly in `root`, and `subdirectories` that have no images."""
    labels = {sample.label for sample in samples}
    if labels == {None}:
        raise InputError(
            f"The images in {root!r} are not in class directories; "
            "give each class a subdirectory, or use --label-pattern."
        )
    if None in labels:
        unlabelled_sample = next(sample for sample in samples if sample.label is None)
        raise InputError(
            f"{unlabelled_sample.name!r} is not in a class directory; move it into one, or out of {root!r}."
        )
    for name in subdirectories:
        if normalise_text(name) not in labels:
            raise InputError(
                f"The class directory {paths.join_path(root, name)!r} has no images; add images or remove it."
            )


def is_split_name(name: str) -> bool:
    """Return whether `name` is only that of a split, such as train or val."""
    return name.lower() in _SPLIT_WORDS


def find_split_names(name: str) -> frozenset[str]:
    """Return the words of a file or directory name that denote a split, such as train in ``trainLabels.csv``."""
    return _SPLIT_WORDS.intersection(_split_words(name))


def is_annotation_name(name: str) -> bool:
    """Return whether a directory of this name usually holds masks or annotations."""
    role = _strip_qualifiers(name)
    return bool(_ANNOTATION_NAME.fullmatch(role) or _AMBIGUOUS_ANNOTATION_NAME.fullmatch(role))


def _find_parent_directories(relative_paths: Iterable[str]) -> dict[str, None]:
    return dict.fromkeys(path.rpartition("/")[0] for path in relative_paths)


def _build_tree(directories: Iterable[str]) -> dict[str, dict[str, None]]:
    """Map each directory that has subdirectories to their names, in order. The root is ""."""
    tree: dict[str, dict[str, None]] = {}
    for directory in filter(None, directories):
        parts = directory.split("/")
        for depth, name in enumerate(parts):
            tree.setdefault("/".join(parts[:depth]), {})[name] = None
    return tree


def _join_child_path(root: str, parent: str, name: str) -> str:
    return paths.join_path(root, f"{parent}/{name}".lstrip("/"))


def _locate_directory(root: str, tree: Mapping[str, Collection[str]], name: str) -> str:
    parent = next((parent for parent, names in tree.items() if name in names), None)
    if parent is None:  # a glob labels the images in its root by the root's own name
        return root
    return _join_child_path(root, parent, name)


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _strip_qualifiers(name: str) -> str:
    return "".join(word for word in _split_words(name) if word not in _QUALIFIERS)


def _is_training_split(name: str) -> bool:
    return any(word.startswith("train") for word in find_split_names(name))


def _is_image_directory(name: str) -> bool:
    """Return whether `name` denotes a directory of images or a split, without naming a class."""
    role = _strip_qualifiers(name)
    if not role:
        return bool(_split_words(name))
    return bool(_IMAGE_NAME.fullmatch(role) or _AMBIGUOUS_IMAGE_NAME.fullmatch(role))


def _is_annotation_directory(name: str, names: Collection[str], *, has_sibling_images: bool) -> bool:
    """Return whether `name` denotes annotations. `names` adds its siblings, since a class can be called mask."""
    role = _strip_qualifiers(name)
    if _ANNOTATION_NAME.fullmatch(role):
        return True
    if not _AMBIGUOUS_ANNOTATION_NAME.fullmatch(role):
        # oak_masks beside oak or oak_images; but face_mask beside face is a class.
        match = re.fullmatch(r"(.+)([-_ ])(?:masks|labels|annotations|gt)", name, re.IGNORECASE)
        return match is not None and (match[1] in names or f"{match[1]}{match[2]}images" in names)
    siblings = [sibling for sibling in names if not _AMBIGUOUS_ANNOTATION_NAME.fullmatch(_strip_qualifiers(sibling))]
    if not siblings:
        return has_sibling_images
    return (
        all(map(_is_image_directory, siblings))
        or any(_IMAGE_NAME.fullmatch(_strip_qualifiers(sibling)) for sibling in siblings)
        or sum(map(is_split_name, siblings)) > 1
    )


def _suggest_source(root: str, parent: str, name: str, names: Collection[str]) -> str:
    candidates = sorted(filter(_is_image_directory, names), key=lambda candidate: not _is_training_split(candidate))
    if candidates and (not parent or _is_training_split(candidates[0])):
        directory = _join_child_path(root, parent, candidates[0])
        return f"give {directory!r} if it has a subdirectory for each class, or else {_LIST_REMEDY}"
    return f"add --exclude '(^|/){re.escape(name)}/', or give {_LIST_REMEDY}"


def _check_no_mask_files(root: str, relative_paths: Collection[str]) -> None:
    paths_by_stem = {path.rpartition(".")[0]: path for path in relative_paths}
    for stem, path in paths_by_stem.items():
        match = _MASK_FILE.fullmatch(stem)
        if match and match[1] in paths_by_stem:
            mask_path = paths.join_path(root, path)
            image_path = paths.join_path(root, paths_by_stem[match[1]])
            raise InputError(
                f"{mask_path!r} is the mask of {image_path!r}, "
                f"not a sample; add --exclude '{re.escape(match[2])}\\.', or give {_LIST_REMEDY}. {_PIXEL_REMEDY}"
            )
