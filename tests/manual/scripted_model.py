"""Runs a command beside a model that makes given tool calls, and has no other host to reach.

Usage: unshare --map-root-user --net python scripted_model.py CALLS_AS_JSON LOG COMMAND...

It speaks enough of Anthropic's Messages API and of OpenAI's Responses API for their own clients.
Each request for a turn becomes a line of LOG.
"""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT = 8000
ANSWER = "All done."
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def messages(request, calls):
    turn = sum(message["role"] == "assistant" for message in request["messages"])
    if turn < len(calls) and request.get("tools"):
        tool, arguments = calls[turn]
        name = f"mcp__carina__{tool}"
        block = {"type": "tool_use", "id": f"toolu_{turn}", "name": name, "input": {}}
        delta, stop = (
            {"type": "input_json_delta", "partial_json": json.dumps(arguments)},
            "tool_use",
        )
    else:
        block = {"type": "text", "text": ""}
        delta, stop = {"type": "text_delta", "text": ANSWER}, "end_turn"
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "content": []}
    return [
        {"type": "message_start", "message": message | {"model": request["model"], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def responses(request, calls):
    turn = sum(item.get("type") == "function_call" for item in request["input"])
    if turn < len(calls):
        tool, arguments = calls[turn]
        item = {"type": "function_call", "call_id": f"call_{turn}", "namespace": "mcp__carina"}
        item |= {"name": tool, "arguments": json.dumps(arguments)}
    else:
        text = {"type": "output_text", "text": ANSWER}
        item = {"type": "message", "role": "assistant", "content": [text]}
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{turn}"}},
    ]


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        api = {"/v1/messages": messages, "/v1/responses": responses}.get(self.path.split("?")[0])
        if api is None:
            return self.send_error(404)
        with open(sys.argv[2], "a") as log:
            print(json.dumps(request), file=log)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in api(request, json.loads(sys.argv[1])):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())


if __name__ == "__main__":
    fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.exit(subprocess.call(sys.argv[3:]))
