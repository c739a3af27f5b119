"""Spans as a receiver decodes them with OpenTelemetry's own message definitions."""

import json
import queue
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from conftest import Workspace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.open.wait()
        status = self.server.statuses.pop() if self.server.statuses else 200
        if status == 200:
            self.server.bodies.append(body)
            for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                for span in group.scope_spans[0].spans:
                    self.server.spans.put((self, group.resource, span))
        self.send_response(status)
        self.end_headers()


@pytest.fixture
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.spans, server.bodies, server.statuses = queue.Queue(), [], []
        server.open = threading.Event()
        server.open.set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.open.set()
        server.shutdown()


@pytest.fixture
def workspace(tmp_path, collector):
    workspace = Workspace(tmp_path, None)
    workspace.env["COLLECTOR_TOKEN"] = "open-sesame"
    workspace.configure(
        "config.toml",
        f"[telemetry]\nendpoint = 'http://127.0.0.1:{collector.server_port}'\n"
        "headers = { Authorization = 'Bearer ${COLLECTOR_TOKEN}' }\n"
        "attributes = { 'deployment.environment.name' = 'тест' }\n",
    )
    yield workspace
    workspace.cli("stop")


def attributes(message):
    return {pair.key: pair.value.ListFields()[0][1] for pair in message.attributes}


def test_a_call_is_a_span_without_its_words(workspace, collector):
    before = time.time_ns()
    workspace.env["TRACEPARENT"] = f"00-{TRACE}-{PARENT}-01"
    (result,) = workspace.cli("call", "run", "command=sleep 0.1; echo private-words; exit 3")
    del workspace.env["TRACEPARENT"]
    for refused in [["read", "path=../private-words"], ["private-words", "{}"]]:
        with pytest.raises(subprocess.CalledProcessError):
            workspace.cli("call", *refused)
    workspace.cli("stop")

    (request, resource, ran), (_, _, denied), (_, _, unknown) = collector.spans.queue
    assert request.path == "/v1/traces"
    assert request.headers["Content-Type"] == "application/x-protobuf"
    assert request.headers["Authorization"] == "Bearer open-sesame"
    assert attributes(resource)["carina.workspace"] == str(workspace.root)
    assert attributes(resource)["deployment.environment.name"] == "тест"
    assert ran.name == "execute_tool run"
    assert (ran.trace_id.hex(), ran.parent_span_id.hex()) == (TRACE, PARENT)
    assert before < ran.start_time_unix_nano < ran.end_time_unix_nano - 10**8 < time.time_ns()
    assert attributes(ran)["gen_ai.tool.call.id"] == result["call_id"]
    assert attributes(ran)["process.exit.code"] == 3
    assert denied.status.code == Status.STATUS_CODE_ERROR and not denied.parent_span_id
    assert attributes(denied)["error.type"] == "outside_workspace"
    assert unknown.name == "execute_tool unknown"
    assert not any(b"private" in body or b"sesame" in body for body in collector.bodies)


def test_each_callers_spans_go_with_its_own_variables(workspace, collector):
    for token in ["first", "second"]:
        workspace.env["COLLECTOR_TOKEN"] = token
        workspace.cli("--session", token, "call", "list")
    workspace.cli("stop")
    spans = collector.spans.queue
    sent = {attributes(span)["session.id"]: by.headers["Authorization"] for by, _, span in spans}
    assert sent == {"first": "Bearer first", "second": "Bearer second"}


def test_a_plugins_calls_are_its_children(workspace, collector, tmp_path):
    (tmp_path / "p").mkdir()
    command = json.dumps(["carina-broker", "call", "list"])
    manifest = f"name = 'p'\ncommand = {command}\ncapabilities.FileRead = true"
    (tmp_path / "p/plugin.toml").write_text(manifest)
    workspace.cli("plugin", "install", tmp_path / "p")
    workspace.cli("call", "plugin", "name=p")
    inner, outer = (collector.spans.get(timeout=30)[2] for _ in range(2))
    assert (inner.trace_id, inner.parent_span_id) == (outer.trace_id, outer.span_id)


def test_a_stalled_collector_holds_up_no_call_and_loses_no_span(workspace, collector):
    collector.open.clear()
    collector.statuses.append(503)
    calls = [workspace.cli("call", "list")[0]["call_id"] for _ in range(20)]
    collector.open.set()
    spans = [collector.spans.get(timeout=30)[2] for _ in calls]
    assert [attributes(span)["gen_ai.tool.call.id"] for span in spans] == calls


def test_nothing_is_sent_unless_it_is_configured(workspace, collector):
    workspace.configure("config.toml", "")
    workspace.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{collector.server_port}"
    workspace.cli("call", "list")
    workspace.cli("stop")
    assert not collector.bodies
