"""`daybreak serve`: the consumer behind TensorFlow Serving's REST API."""

import asyncio
import base64
import gc
import json
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from daybreak import progress
from daybreak.cores import cores
from daybreak.errors import PermanentError
from daybreak.export.signature import SERVING, input_names
from daybreak.registry.store import Registry
from daybreak.rows.column_types import ColumnType
from daybreak.serving.model import Model, load_model, types_of
from daybreak.tasks.task import SCORE

POLL_SECONDS, RETRY_SECONDS = 5, 20
MOST_BYTES, MOST_ROWS = 16 << 20, 50_000
"""Of one request."""
SIGNATURES = {SERVING: None, "raw": True, "derived": False}
"""What each means for the `raw` of `Model.score`."""
VERSION_HEADER = "Daybreak-Version"
_BUCKETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)


class Served(NamedTuple):
    model: Model
    number: int
    """Its version in TensorFlow Serving's terms."""
    aliases: dict[str, str]
    """The inputs that the SavedModel names otherwise than their columns."""


class Follower:
    """Holds the champion. A new one is loaded and tried beside the old, which serves until then."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self.served: Served | None = None
        self.error: str | None = None
        """Why the last look at the registry has failed, if it has."""

    def load(self) -> None:
        """Take the champion, if it has changed."""
        numbers = self._registry.pointer().serving_numbers()
        if numbers and (not self.served or self.served.number != max(numbers)):
            model = load_model(self._registry, self._registry.version(numbers[max(numbers)]))
            model.score([dict.fromkeys(model.inputs)])  # the first call is slow
            aliases = {alias: column for column, alias in input_names(model.inputs).items() if alias != column}
            self.served = Served(model, max(numbers), aliases)
            gc.collect()  # a SavedModel has cycles, which would keep the old one's memory
            progress.say(f"Serving {model.version}.")

    def refresh(self) -> None:
        """Do as `load`, and go on with the old model whatever fails."""
        try:
            self.load()
            self.error = None
        except Exception as error:  # TensorFlow has classes of its own
            if str(error) != self.error:
                progress.say(f"Warning: the champion cannot be loaded, and is tried again. {error}")
            self.error = str(error)

    def follow(self, stop: threading.Event) -> None:
        while not stop.wait(POLL_SECONDS if self.error is None else RETRY_SECONDS):
            self.refresh()


class Meters:
    """What Prometheus is shown."""

    def __init__(self, follower: Follower) -> None:
        self._follower, self._all = follower, CollectorRegistry()
        self.requests = Counter("daybreak_requests", "Requests to predict.", ["code"], registry=self._all)
        self.rows = Counter("daybreak_rows", "Rows scored.", registry=self._all)
        self.seconds = Histogram("daybreak_request_seconds", "Time to answer.", buckets=_BUCKETS, registry=self._all)
        self._version = Gauge("daybreak_model_info", "The version being served.", ["version"], registry=self._all)
        self._stale = Gauge("daybreak_model_stale", "1 while the champion cannot be loaded.", registry=self._all)

    def page(self) -> bytes:
        self._version.clear()
        if served := self._follower.served:
            self._version.labels(served.model.version).set(1)
        self._stale.set(self._follower.error is not None)
        return generate_latest(self._all)


def make_app(name: str, follower: Follower) -> FastAPI:
    app, meters = FastAPI(openapi_url=None), Meters(follower)
    pool = ThreadPoolExecutor(cores())  # more would only wait for Python's lock

    def served_for(request: Request) -> Served:
        wanted, number, served = request.path_params["name"], request.path_params.get("number"), follower.served
        if wanted != name:
            raise HTTPException(404, f"There is no model {wanted!r:.80}; this server has {name!r}.")
        if served is None:
            raise HTTPException(503, follower.error or "There is no champion yet.")
        if number not in (None, str(served.number)):
            raise HTTPException(404, f"Only the champion is served, which is version {served.number}.")
        return served

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        return Response(json.dumps({"error": error.detail}), error.status_code, media_type="application/json")

    @app.post("/v1/models/{name}:predict")
    @app.post("/v1/models/{name}/versions/{number}:predict")
    async def predict(request: Request) -> Response:
        started, code = time.perf_counter(), 500
        try:
            body = await _body(request)
            served = served_for(request)
            reply, rows = await asyncio.get_running_loop().run_in_executor(pool, answer, served, body)
            meters.rows.inc(rows)
            code = 200
            return Response(reply, media_type="application/json", headers={VERSION_HEADER: served.model.version})
        except HTTPException as error:
            code = error.status_code
            raise
        finally:
            meters.requests.labels(code).inc()
            meters.seconds.observe(time.perf_counter() - started)

    @app.get("/v1/models/{name}")
    @app.get("/v1/models/{name}/versions/{number}")
    async def status(request: Request) -> Response:
        state = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        return JSONResponse({"model_version_status": [{"version": str(served_for(request).number), **state}]})

    @app.get("/v1/models/{name}/metadata")
    @app.get("/v1/models/{name}/versions/{number}/metadata")
    async def metadata(request: Request) -> Response:
        model, number, _ = served_for(request)
        signatures = {"signature_def": {SERVING: _signature_def(model)}}
        own = {"version": model.version, "inputs": model.inputs, "required": model.required}
        spec = {"name": name, "signature_name": "", "version": str(number)}
        return JSONResponse({"model_spec": spec, "metadata": {"signature_def": signatures, "daybreak": own}})

    @app.get("/health")
    async def health() -> Response:
        served, error = follower.served, follower.error
        state = "waiting" if served is None else "ok" if error is None else "stale"
        document = {"status": state, "version": served and served.model.version, "error": error}
        return JSONResponse(document, 200 if served else 503)

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(meters.page(), media_type=CONTENT_TYPE_LATEST)

    return app


def _signature_def(model: Model) -> dict[str, Any]:
    def tensor(name: str, kind: ColumnType) -> dict[str, Any]:
        sizes = [-1, kind.length] if kind.length else [-1] * (1 + kind.storage.endswith("list"))
        shape = {"dim": [{"size": str(size), "name": ""} for size in sizes], "unknown_rank": False}
        is_text = kind.storage in ("text", "list")
        return {"dtype": "DT_STRING" if is_text else "DT_FLOAT", "tensor_shape": shape, "name": name}

    names = input_names(model.inputs)
    inputs = {names[column]: tensor(names[column], kind) for column, kind in types_of(model).items()}
    outputs = {name: tensor(name, ColumnType(storage="number")) for name in model.outputs}
    return {"inputs": inputs, "outputs": outputs, "method_name": "tensorflow/serving/predict"}


async def _body(request: Request) -> bytes:
    """Read a body. One that is too large is read on for a while and not kept, or its sender would miss the refusal."""
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            if (size := size + len(chunk)) <= MOST_BYTES:
                chunks.append(chunk)
            elif size > 16 * MOST_BYTES:
                break
    except ClientDisconnect:
        raise HTTPException(400, "The request was cut short.") from None
    if size > MOST_BYTES:
        raise HTTPException(413, f"The request is over {MOST_BYTES >> 20} MB. Split it.")
    return b"".join(chunks)


def answer(served: Served, body: bytes) -> tuple[str, int]:
    """Answer a request to predict, and count its rows."""
    try:
        document = json.loads(body, object_hook=_decoded if b'"b64"' in body else None)
    except (ValueError, TypeError, RecursionError) as error:
        raise HTTPException(400, f"The request is not valid JSON: {error}.") from None
    try:
        form, rows, context, raw = _parts(document, served)
        count = len(rows) if form == "instances" else max(map(len, rows.values()), default=0)
        if count > MOST_ROWS or count * len(json.dumps(context)) > 16 * MOST_BYTES:
            raise HTTPException(413, f"The request has {count:,} rows, which is too many. Split it.")
        outputs = {name: values.tolist() for name, values in served.model.predict(rows, context, raw=raw).items()}
    except PermanentError as error:
        raise HTTPException(400, str(error)) from None
    return json.dumps(_reply(form, outputs)), len(outputs[SCORE])


def _reply(form: str, outputs: dict[str, list[float]]) -> dict[str, Any]:
    """Lay outputs out in the request's form, as TensorFlow Serving does. It names them only where there are several."""
    if form == "inputs":
        return {"outputs": outputs if len(outputs) > 1 else outputs[SCORE]}
    if len(outputs) == 1:
        return {"predictions": outputs[SCORE]}
    return {"predictions": [dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True)]}


def _decoded(value: dict[str, Any]) -> Any:
    return base64.b64decode(value["b64"]).decode(errors="backslashreplace") if value.keys() == {"b64"} else value


def _parts(document: Any, served: Served) -> tuple[str, Any, dict[str, Any], bool | None]:
    """Check a request's shape. Returns the key that has its rows, the rows, their context, and whether they are raw."""
    if not isinstance(document, dict) or len(forms := document.keys() & {"instances", "inputs"}) != 1:
        raise PermanentError(
            "Send an object with either 'instances', a list of rows, or 'inputs', an object of columns."
        )
    for key in document.keys() - {*forms, "context", "signature_name"}:
        raise PermanentError(f"Unknown field {key!r:.80}. A request may also have 'context' and 'signature_name'.")
    if (signature := document.get("signature_name") or SERVING) not in list(SIGNATURES):
        raise PermanentError(f"'signature_name' is {signature!r:.80}; give one of {', '.join(SIGNATURES)}.")
    if not isinstance(context := document.get("context", {}), dict):
        raise PermanentError("'context' must be an object, with one value for each name.")
    (form,), required = forms, served.model.required
    rows = document[form]
    if len(required) == 1 and isinstance(rows, list) and not any(isinstance(row, dict) for row in rows):
        rows = [{required[0]: row} for row in rows] if form == "instances" else {required[0]: rows}
    if form == "instances" and not (isinstance(rows, list) and set(map(type, rows)) <= {dict}):
        raise PermanentError("'instances' must be a list, with an object for each row.")
    if form == "inputs" and not isinstance(rows, dict):
        raise PermanentError("'inputs' must be an object, with a list for each column.")
    for key in (key for key in rows if not isinstance(rows[key], list)) if form == "inputs" else ():
        raise PermanentError(f"{key!r:.80} in 'inputs' is not a list. A value that all rows share goes in 'context'.")

    def renamed(named: dict[str, Any]) -> dict[str, Any]:
        return {served.aliases.get(key, key): value for key, value in named.items()}

    if served.aliases:
        rows, context = list(map(renamed, rows)) if form == "instances" else renamed(rows), renamed(context)
    return form, rows, context, SIGNATURES[signature]


def run_server(name: str, registry: Registry, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Serve until the process is told to end. A champion that cannot be loaded at the start is an error."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise PermanentError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    follower, stop = Follower(registry), threading.Event()
    follower.load()
    if not follower.served:
        progress.say(f"{registry.root} has no champion yet. The first will be served.")
    threading.Thread(target=follower.follow, args=(stop,), daemon=True).start()
    config = uvicorn.Config(make_app(name, follower), log_level="warning", timeout_graceful_shutdown=30)
    announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/v1/models/{name}")
    try:
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
    finally:
        stop.set()
