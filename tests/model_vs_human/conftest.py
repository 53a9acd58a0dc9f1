import http.server
import shutil
import threading

import pytest

from tests.model_vs_human.stand_ins import files_of, packed

COMMIT = "79ed7cd1d9ac3a114e71b6638f0a98bdd627316c"


@pytest.fixture(scope="session")
def published(data):
    return data / "model-vs-human"


@pytest.fixture
def copy_of(published, tmp_path):
    """Gives a folder like the toolbox's `raw-data`, with the trials of people and of ResNet-50 on some sets."""

    def copy(*names):
        for name in names:
            for who in ("people", "resnet50"):
                into = tmp_path / "raw-data" / name
                shutil.copytree(published / who / name, into, dirs_exist_ok=True, copy_function=shutil.copyfile)
                into.chmod(0o755)
        return tmp_path / "raw-data"

    return copy


@pytest.fixture
def github(published, monkeypatch, cache):
    """Serves each set's archive and the repository. `instead` holds other contents, by the archive's name."""

    def content(path):
        name = path.rpartition("/")[2].removesuffix(".tar.gz")
        if name in server.instead:
            return server.instead[name]
        if path == f"/bethgelab/model-vs-human/archive/{COMMIT}.tar.gz":
            files = (published / "people").glob("*/*.csv")
            return packed({f"repo/raw-data/{file.parent.name}/{file.name}": file.read_bytes() for file in files})
        assert path == f"/bethgelab/model-vs-human/releases/download/v0.1/{name}.tar.gz"
        return packed(files_of(published, name))

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            body = content(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.instead = [], {}
        monkeypatch.setenv("VLMBIAS_GITHUB", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield server
        server.shutdown()
