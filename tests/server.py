"""A scripted OpenAI-compatible server on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DROP = object()
VLLM_TOO_LONG = "'max_completion_tokens' is too large: 512. This model's maximum context length is 600 tokens."


def fault(status, message="no", **details):
    return status, {"error": {"message": message, **details}}


def completion(text, finish_reason="stop", prompt="", **fields):
    choice = {"index": 0, "message": {"role": "assistant", "content": text, **fields}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": len(prompt.split()), "completion_tokens": len(str(text or "").split())}
    return 200, {"id": "1", "object": "chat.completion", "choices": [choice], "usage": usage}


def prompt_of(request):
    return request["messages"][-1]["content"]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.keys.add(self.headers["Authorization"])
        self.server.headers.append(str(self.headers))
        answer = self.server.script(request)
        if answer is DROP:
            return
        status, body = completion(answer, prompt=prompt_of(request)) if isinstance(answer, str) else answer
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if isinstance(body, bytes) else "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Retry-After", "0.01")
        if status == 307:
            self.send_header("Location", body["to"])
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(script):
    """`script` takes a request's body, and gives a reply's text, a status with a body, or DROP."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.script, server.requests, server.keys, server.headers = script, [], set(), []
    server.url = f"http://127.0.0.1:{server.server_port}/v1"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
