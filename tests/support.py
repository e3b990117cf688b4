"""Running the product as a user does, and the stand-ins that tests talk to."""

import json
import os
import shlex
import subprocess
import sys
import threading
import time
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from typer import testing

from retina_cli.app import app

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
# Typer would build all the commands anew for each call, which takes longer than most of them.
testing._get_command = cache(testing._get_command)


def _words(command, paths):
    return [*shlex.split(command), *map(str, paths)]


def invoke(words, stdin=None):
    return testing.CliRunner().invoke(app, words, input=stdin, catch_exceptions=False)


def retina(command, *paths, stdin=None, code=0):
    """Run a command in this process. `paths` are further arguments, taken as they are."""
    result = invoke(_words(command, paths), stdin)
    assert result.exit_code == code, result.output
    return result.stdout if code == 0 else result.stderr


def refusal(command, *paths, code=1, stdin=None):
    """The one line in which a command names its failure."""
    message = retina(command, *paths, code=code, stdin=stdin).splitlines()[-1]
    assert message.startswith("retina: ")
    return message


def records(command, *paths):
    return [json.loads(line) for line in retina(command, *paths).splitlines()]


def start(command, *paths, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, "-m", "retina_cli", *_words(command, paths)], **streams | options
    )


def wait_until(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def kill_when(condition, process):
    wait_until(condition, process)
    process.kill()
    process.communicate()


def shell(*command, **environment):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "MAKEFLAGS": ""} | environment
    result = subprocess.run(
        list(map(str, command)), env=environment, input="", capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def manifest(path):
    from retina_cli.core.storage.manifests import Store

    return Store.open(path)


class FileServer(ThreadingHTTPServer):
    """Serves `files` on loopback. With `cut_after` set, it breaks one answer off there."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.offsets, self.cut_after, self.ranges = {}, [], None, True
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if (content := server.files.get(self.path.lstrip("/"))) is None:
            return self.send_error(404)
        offset = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        server.offsets.append(offset)
        self.send_response(206 if offset else 200)
        self.send_header("Content-Length", str(len(content) - offset))
        self.end_headers()
        self.wfile.write(content[offset : server.cut_after])
        server.cut_after = None

    def log_message(self, *details):
        pass
