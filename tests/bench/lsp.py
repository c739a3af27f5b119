"""As much of a language server's client as asking for definitions takes."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse


class LanguageServer:
    def __init__(
        self, argv: Sequence[str | Path], root: Path, options: object, env: Mapping[str, str]
    ) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            argv, cwd=root, env=env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        )
        self._last_id = 0
        self._opened: set[Path] = set()
        hello = {
            "processId": None,
            "rootUri": root.as_uri(),
            "workspaceFolders": [{"uri": root.as_uri(), "name": root.name}],
            "initializationOptions": options,
            "capabilities": {"experimental": {"serverStatusNotification": True}},
        }
        self._request("initialize", hello)
        self._send(method="initialized", params={})

    def await_quiescence(self) -> None:
        """rust-analyzer answers before it has loaded the project, and wrongly."""
        while not (self._receive().get("params") or {}).get("quiescent"):
            pass

    def definitions(self, file: Path, language: str, line: int, unit: int) -> set[tuple[Path, int]]:
        """Lines start at 1, and `unit` counts UTF-16 units from 0."""
        document = {"uri": file.as_uri()}
        if file not in self._opened:
            self._opened.add(file)
            content = {"languageId": language, "version": 1, "text": file.read_text()}
            self._send(method="textDocument/didOpen", params={"textDocument": document | content})
        place = {"textDocument": document, "position": {"line": line - 1, "character": unit}}
        return {
            (Path(unquote(urlparse(found["uri"]).path)), found["range"]["start"]["line"] + 1)
            for found in self._request("textDocument/definition", place) or []
        }

    def close(self) -> None:
        self._request("shutdown", None)
        self._send(method="exit")
        self._process.communicate()

    def _request(self, method: str, params: object) -> Any:
        self._last_id += 1
        self._send(id=self._last_id, method=method, params=params)
        while True:
            message = self._receive()
            if "method" not in message and message["id"] == self._last_id:
                return message.get("result")

    def _send(self, **message: object) -> None:
        assert self._process.stdin is not None
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self._process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self._process.stdin.flush()

    def _receive(self) -> Any:
        assert self._process.stdout is not None
        headers = dict(line.split(b":", 1) for line in iter(self._process.stdout.readline, b"\r\n"))
        message = json.loads(self._process.stdout.read(int(headers[b"Content-Length"])))
        if "method" in message and "id" in message:
            self._send(id=message["id"], result=None)
        return message
