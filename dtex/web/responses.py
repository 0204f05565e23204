"""The JSON objects that the page renders."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from dtex.web.editor import EditResult
from dtex.web.session import Session
from dtex.web.snapshot import Snapshot, ViewName

type JsonObject = dict[str, Any]


def describe_images(snapshot: Snapshot, ids: Iterable[int], view: ViewName | None = None) -> list[JsonObject]:
    """Describe samples. The prediction of a random check is never sent, so that it cannot influence the label."""
    hides_predictions = view == "check" or (view == "suggested" and len(snapshot.classes) < 2)
    examples = snapshot.analysis.examples if snapshot.analysis else {}
    descriptions = []
    for sample_id in ids:
        sample = snapshot.catalogue.samples[sample_id]
        label, is_skipped, sampled_from = snapshot.get_annotation(sample_id)
        prediction = None if hides_predictions or sampled_from else snapshot.get_prediction(sample_id)
        if view == "check":  # an image that was skipped in another view can still be drawn
            is_skipped &= sample_id in snapshot.check_ids
        if label is None and sample_id >= snapshot.catalogue.image_count and view is None:
            label = examples.get(sample_id)
        descriptions.append(
            {
                "id": sample_id,
                "name": f"{sample.name} at {tuple(sample.box)}" if sample.box else sample.name,
                "label": label,
                "is_skipped": is_skipped,
                "prediction": prediction._asdict() if prediction and label is None else None,
                "error": snapshot.get_error_message(sample_id),
            }
        )
    return descriptions


def describe_edit(snapshot: Snapshot, result: EditResult) -> JsonObject:
    """Describe an edit, with the stored label of each sample that it concerns."""
    ids = snapshot.catalogue.ids
    annotations = {key: snapshot.get_annotation(ids[key]) for key in result.keys if key in ids}
    images = [
        {"id": ids[key], "label": annotation.label, "is_skipped": annotation.is_skipped}
        for key, annotation in annotations.items()
    ]
    return {"edit_id": result.edit_id, "conflict_count": result.conflict_count, "images": images}


def describe_state(session: Session, snapshot: Snapshot) -> JsonObject:
    """Describe the classes, the counts, the accuracy and the background work."""
    analysis = snapshot.analysis
    activity = session.jobs.activity
    given_counts = Counter(snapshot.given_labels.values())
    predicted_counts = snapshot.count_by_class()
    predicted_count, inferred_count = snapshot.count_predictions()
    classes = [
        {
            "name": name,
            "given_count": given_counts[name],
            "predicted_count": predicted_counts[name],
            "is_fixed": name in session.fixed_classes,
        }
        for name in snapshot.classes
    ]
    return {
        "list_name": session.store.source,
        "label_version": snapshot.labels.version,
        "analysis_version": analysis.version if analysis else 0,
        "classes": classes,
        "view_counts": {
            "given": given_counts.total(),
            "predicted": predicted_counts.total(),
            **{view: len(snapshot.list_ids(view)) for view in ("unfamiliar", "skipped", "unreadable")},
        },
        "image_count": snapshot.catalogue.image_count,
        "analysed_count": int((analysis.features.ids < snapshot.catalogue.image_count).sum()) if analysis else 0,
        "predicted_count": predicted_count,
        "inferred_count": inferred_count,
        "has_predictions": bool(analysis and analysis.predictions),
        "is_complete": bool(analysis and analysis.features.is_complete),
        "is_training": session.learner.is_training or analysis is not session.learner.analysis,
        "estimate": snapshot.estimate._asdict() if snapshot.estimate else None,
        "pending_check_count": snapshot.pending_check_count,
        "has_expired_checks": snapshot.has_expired_checks,
        "activity": activity._asdict() if activity else None,
        "export": session.exporter.status._asdict() | {"blocker": session.get_export_blocker(snapshot)},
        "error": session.learner.error_message,
    }
