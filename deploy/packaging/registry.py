"""An npm registry on loopback with a folder's tarballs, so that npm picks the platform package itself."""

import json
import tarfile
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread


@contextmanager
def npm_registry(folder: Path):
    """Yields its URL."""
    documents = {}

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

        def do_GET(self):
            if self.path not in documents:
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(documents[self.path]).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        for path in folder.glob("*.tgz"):
            with tarfile.open(path) as tar:
                manifest = json.load(tar.extractfile("package/package.json"))
            name, version = manifest["name"], manifest["version"]
            versions = {version: manifest | {"dist": {"tarball": f"{url}/{path.name}"}}}
            documents[f"/{name}"] = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()
