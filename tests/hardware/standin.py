"""A stand-in for IBM's service on loopback, for the real qiskit-ibm-runtime client.

    with stand_in(tmp_path) as ibm:
        ibm.device(max_qpu_seconds=60).run(...)

It serves "ibm_loop" (5 qubits, with fractional gates on request), "ibm_fez" and "ibm_boston".
standin_queue.py has IBM's rules for jobs and modes, and standin_executor.py those for circuits.
While it is up, this process and the children of `ibm.child` can connect to nothing else, and see
no saved account but a dummy one. This process waits on the stand-in's clock, so it never sleeps.
"""

import base64
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.hardware.standin_queue import Queue

TOKEN = "dummy-token-0123456789"
INSTANCE = "crn:v1:bluemix:public:quantum-computing:us-east:a/0:0::"
SNAPSHOTS = {"ibm_loop": "fractional", "ibm_fez": "fez", "ibm_boston": "boston"}


def confine(patch, port, folder):
    """Block every socket but the stand-in's, and only then point the client at it."""

    def guarded(real):
        def call(self, address):
            if address[:2] != ("127.0.0.1", port):
                raise PermissionError(f"tests may not connect to {address}")
            return real(self, address)

        return call

    def look_up(host, *args, real=socket.getaddrinfo, **kwargs):
        if host != "127.0.0.1":
            raise PermissionError(f"tests may not look up {host}")
        return real(host, *args, **kwargs)

    patch.setattr(socket.socket, "connect", guarded(socket.socket.connect))
    patch.setattr(socket.socket, "connect_ex", guarded(socket.socket.connect_ex))
    patch.setattr(socket, "getaddrinfo", look_up)
    url = f"http://127.0.0.1:{port}"
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("QISKIT_IBM"):
            patch.delenv(name)
    for name in ("IAM_URL", "GLOBAL_SEARCH_URL", "GLOBAL_CATALOG_URL", "QISKIT_IBM_URL"):
        patch.setenv(name, url)
    patch.setenv("QISKIT_IBM_TOKEN", TOKEN)
    patch.setenv("QTABQ_HOME", str(folder))
    patch.setenv("HOME", str(folder))
    patch.setenv("IBM_CREDENTIALS_FILE", os.devnull)
    patch.setenv("USAGE_DATA_OPT_OUT", "True")
    client = "qiskit_ibm_runtime"
    patch.setattr(f"{client}.api.client_parameters.default_runtime_url_resolver", lambda *_: url)
    patch.setattr(f"{client}.api.session.PostForcelistRetry.get_backoff_time", lambda _: 0)
    accounts = f"{client}.accounts.management._DEFAULT_ACCOUNT_CONFIG_JSON_FILE"
    patch.setattr(accounts, str(Path(folder) / "accounts.json"))


@contextmanager
def stand_in(folder):
    """Serve until the block ends. Journals go to `folder`."""
    with StandIn(folder) as server, pytest.MonkeyPatch.context() as patch:
        confine(patch, server.server_port, folder)
        patch.setattr("qtabq.hardware.ibm.service.time", server.clock)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            for child in server.children:
                child.kill()
                child.wait()


class StandIn(ThreadingHTTPServer, Queue):
    """The service's routes. Tests may change `instances`, which has a name for each CRN."""

    def __init__(self, folder):
        ThreadingHTTPServer.__init__(self, ("127.0.0.1", 0), _Handler)
        Queue.__init__(self)
        self.folder, self.children, self.requests = folder, [], []
        self.instances = {INSTANCE: "open"}
        self.edit_properties = lambda properties: None
        self._faults, self._lock = [], threading.RLock()

    def device(self, target="ibm_loop", **settings):
        from qtabq.hardware import Device

        usual = {"instance": INSTANCE, "run": "test", "max_qpu_seconds": 100}
        return Device(target, **(usual | settings))

    def inject(self, method, path, action, *, after=False, times=1):
        """On matching requests, reply with status `action`, or call it and drop the connection.

        With `after`, the request takes effect first.
        """
        self._faults += [(method, path, after, action)] * times

    def child(self, code):
        """Start Python, confined like this process, and run `code` in it."""
        start = (
            "import pytest; from tests.hardware.standin import confine\n"
            f"confine(pytest.MonkeyPatch(), {self.server_port}, {str(self.folder)!r})\n"
        )
        command = [sys.executable, "-c", start + code]
        self.children.append(subprocess.Popen(command, cwd=Path(__file__).parents[2]))
        return self.children[-1]

    def answer(self, method, path, query, body, crn):
        with self._lock:
            self.requests.append((method, path))
            fault = next(
                (f for f in self._faults if f[0] == method and re.fullmatch(f[1], path)), None
            )
            if fault is None:
                return self._route(method, path.strip("/").split("/"), query, body, crn)
            self._faults.remove(fault)
            *_, after, action = fault
            if after:
                self._route(method, path.strip("/").split("/"), query, body, crn)
            return action() if callable(action) else (action, {"errors": ["injected"]})

    def _route(self, method, path, query, body, crn):
        match method, path:
            case "POST", ["identity", "token"]:
                claims = json.dumps({"iat": int(time.time()), "exp": int(time.time()) + 3600})
                parts = ('{"alg":"none"}', claims, "")
                jwt = ".".join(base64.urlsafe_b64encode(p.encode()).decode() for p in parts)
                return 200, {"access_token": jwt}
            case "POST", ["v3", "resources", "search"]:
                item = {"doc": {"extensions": {"any": 1}}, "service_plan_unique_id": "plan"}
                named = [{"crn": key, "name": name} for key, name in self.instances.items()]
                return 200, {"items": [item | {"tags": []} | each for each in named]}
            case "GET", ["plan"]:
                return 200, {"overview_ui": {"en": {"display_name": self.plan}}}
            case "GET", ["instances", "usage"]:
                return 200, self.instance_usage()
            case "GET", ["backends"]:
                mocks = [{"name": n.replace("ibm_", "mock_"), "class": "mock"} for n in SNAPSHOTS]
                real = [{"name": name} for name in SNAPSHOTS]
                return 200, {"devices": real if self.plan == "open" else real + mocks}
            case "GET", ["backends", name, "configuration"]:
                return 200, json.loads(_snapshot(name, "conf")) | {"backend_name": name}
            case "GET", ["backends", name, "properties"]:
                properties = json.loads(_snapshot(name, "props"))
                self.edit_properties(properties)
                return 200, properties
            case "GET", ["backends", _, "status"]:
                return 200, {"state": True, "status": "active"}
            case "POST", ["jobs"]:
                return self.create_job(json.loads(body) | {"crn": crn})
            case "GET", ["jobs"]:  # an instance sees only its own jobs, a page at a time
                tags = set(query.get("tags", []))
                own = (job for job in self.jobs.values() if job["crn"] == crn)
                found = [_public(job) for job in own if tags <= {*job.get("tags", ())}]
                start, size = (int(query.get(name, [0])[0]) for name in ("offset", "limit"))
                return 200, {"jobs": found[start : start + size], "count": len(found)}
            case _, ["jobs", key, *rest] if self.jobs.get(key, {}).get("crn") == crn:
                return self._job(self.jobs[key], *rest)
            case "POST", ["sessions"]:
                return self.create_session(json.loads(body))
            case "GET", ["sessions", key]:
                return 200, self.session_details(key)
            case "PATCH" | "DELETE", ["sessions", key, *_]:
                return self.close_session(key, cancel=method == "DELETE")
        return 404, {"errors": ["not found"]}

    def _job(self, job, part=None):
        if part == "cancel":
            return self.cancel(job)
        if part == "metrics":
            return 200, self.metrics(job)
        self.advance(job)
        return 200, job["result"] if part == "results" else _public(job)


def _public(job):
    shown = {name: job.get(name) for name in ("id", "backend", "state", "tags", "session_id")}
    return shown | {"program": {"id": job["program_id"]}}


@cache
def _snapshot(backend, kind):
    import qiskit_ibm_runtime.fake_provider as fakes

    name = SNAPSHOTS[backend.replace("mock_", "ibm_")]
    return (Path(fakes.__file__).parent / "backends" / name / f"{kind}_{name}.json").read_text()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        crn = self.headers.get("Service-CRN")
        if reply := self.server.answer(self.command, url.path, parse_qs(url.query), body, crn):
            status, content = reply
            data = (content if isinstance(content, str) else json.dumps(content)).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    do_POST = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass
