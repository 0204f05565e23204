"""The page's URLs. Each parses a request, calls the session and describes the result."""

from typing import Annotated

import flask
from flask.typing import ResponseReturnValue
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from werkzeug.exceptions import HTTPException

from dtex.errors import InputError
from dtex.images.value_range import DEFAULT_NORMALISATION
from dtex.web.background import describe_failure
from dtex.web.editor import EditResult, LabelChange
from dtex.web.label_store import Annotation
from dtex.web.rendering import IMAGE_SIZES, render_sample
from dtex.web.responses import JsonObject, describe_edit, describe_images, describe_state
from dtex.web.security import protect_app
from dtex.web.session import Session
from dtex.web.snapshot import ViewName

PAGE_SIZE = 48
_IMAGE_CACHE_SECONDS = 3600

routes = flask.Blueprint("review", __name__)


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class _ViewQuery(_Request):
    view: ViewName
    label: str = ""
    offset: int = Field(0, ge=0)


class _ImagesQuery(_Request):
    ids: Annotated[list[int], BeforeValidator(lambda text: text.split(","))]
    view: ViewName = "given"


class _Change(_Request):
    id: int
    label: str | None
    expected_label: str | None = None


class _LabelsBody(_Request):
    changes: list[_Change]
    is_skipped: bool = False
    is_check: bool = False


class _ClassBody(_Request):
    name: str


class _RenameBody(_ClassBody):
    new_name: str
    allows_merge: bool = False


class _UndoBody(_Request):
    edit_id: int


class _ExportBody(_Request):
    model: str
    allows_replace: bool = False


def create_app(session: Session, token: str) -> flask.Flask:
    """Return the WSGI application, which serves the page under ``/TOKEN/``, and redirects ``/?token=TOKEN`` there."""
    app = flask.Flask(__name__, static_url_path=f"/{token}/static")
    app.extensions["session"] = session
    protect_app(app, token)
    app.add_url_rule("/", "redirect_to_page", lambda: flask.redirect(f"/{token}/"))
    app.register_blueprint(routes, url_prefix=f"/{token}")
    app.register_error_handler(Exception, _report_error)
    return app


def _report_error(error: Exception) -> ResponseReturnValue:
    if isinstance(error, HTTPException):
        return {"error": error.description}, error.code or 500
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        return {
            "error": f"The request's {'.'.join(map(str, problem['loc'])) or 'body'} is invalid: {problem['msg']}."
        }, 400
    if isinstance(error, InputError):
        return {"error": str(error)}, 400
    return {"error": describe_failure(error)}, 500


def _get_session() -> Session:
    return flask.current_app.extensions["session"]


def _parse_body[R: _Request](body_class: type[R]) -> R:
    return body_class.model_validate(flask.request.get_json())  # a cross-site form cannot send its Content-Type


def _check_id(sample_id: int) -> int:
    if not 0 <= sample_id < len(_get_session().catalogue.samples):
        flask.abort(404, f"There is no image with id={sample_id}.")
    return sample_id


def _describe_result(result: EditResult) -> JsonObject:
    return describe_edit(_get_session().get_snapshot(), result)


@routes.get("/")
def _get_page() -> ResponseReturnValue:
    return flask.current_app.send_static_file("index.html")


@routes.get("/images/<int:sample_id>/<any(small, large):size>")
def _get_image(sample_id: int, size: str) -> ResponseReturnValue:
    session = _get_session()
    analysis = session.learner.analysis
    normalisation = analysis.features.normalisation if analysis else DEFAULT_NORMALISATION
    sample = session.catalogue.samples[_check_id(sample_id)]
    content = render_sample(sample, IMAGE_SIZES[size], session.recipe, normalisation)
    # The value range can grow until every image has been read.
    max_age = _IMAGE_CACHE_SECONDS if analysis and analysis.features.is_complete else 0
    return content, {"Content-Type": "image/png", "Cache-Control": f"private, max-age={max_age}"}


@routes.get("/api/state")
def _get_state() -> JsonObject:
    session = _get_session()
    return describe_state(session, session.update_learner())


@routes.get("/api/views/<view>")
def _get_view(view: str) -> JsonObject:
    query = _ViewQuery.model_validate(flask.request.args.to_dict() | {"view": view})
    snapshot = _get_session().get_snapshot()
    ids = snapshot.list_ids(query.view, query.label)
    images = describe_images(snapshot, ids[query.offset : query.offset + PAGE_SIZE], query.view)
    return {"images": images, "total": len(ids), "page_size": PAGE_SIZE}


@routes.get("/api/images")
def _get_images() -> JsonObject:
    query = _ImagesQuery.model_validate(flask.request.args.to_dict())
    return {"images": describe_images(_get_session().get_snapshot(), map(_check_id, query.ids), query.view)}


@routes.get("/api/images/<int:sample_id>/neighbours")
def _get_neighbours(sample_id: int) -> JsonObject:
    snapshot = _get_session().get_snapshot()
    neighbours = snapshot.find_neighbours(_check_id(sample_id), flask.request.args.get("label", ""))
    return {name: describe_images(snapshot, ids) for name, ids in neighbours._asdict().items()}


@routes.post("/api/labels")
def _set_labels() -> JsonObject:
    body = _parse_body(_LabelsBody)
    session = _get_session()
    changes = [
        LabelChange(_check_id(change.id), change.expected_label, Annotation(change.label, body.is_skipped))
        for change in body.changes
    ]
    return _describe_result(session.record_check(changes) if body.is_check else session.editor.set_labels(changes))


@routes.post("/api/classes")
def _add_class() -> JsonObject:
    return _describe_result(_get_session().editor.add_class(_parse_body(_ClassBody).name))


@routes.post("/api/classes/rename")
def _rename_class() -> JsonObject:
    body = _parse_body(_RenameBody)
    result = _get_session().editor.rename_class(body.name, body.new_name, allows_merge=body.allows_merge)
    return _describe_result(result)


@routes.post("/api/classes/delete")
def _delete_class() -> JsonObject:
    return _describe_result(_get_session().editor.delete_class(_parse_body(_ClassBody).name))


@routes.post("/api/undo")
def _undo_edit() -> JsonObject:
    return _describe_result(_get_session().editor.undo_edit(_parse_body(_UndoBody).edit_id))


@routes.get("/api/export")
def _get_export_locations() -> JsonObject:
    exporter = _get_session().exporter
    locations = exporter.list_model_locations()
    models = [{"location": location, "has_model": has_model} for location, has_model in locations.items()]
    return {"table": exporter.table_location, "models": models}


@routes.post("/api/export")
def _start_export() -> JsonObject:
    body = _parse_body(_ExportBody)
    _get_session().start_export(body.model, allows_replace=body.allows_replace)
    return {}
