"""Serves the Python SDK's conformance server over stdio, or over HTTP on a free loopback port."""

import socket
import sys

import uvicorn
from mcp_everything_server.server import event_store, mcp


def serve_http() -> None:
    # The server's own command takes a port number, which could be taken before it binds.
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}/mcp", file=sys.stderr, flush=True)
    app = mcp.streamable_http_app(event_store=event_store, retry_interval=100)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run(sockets=[listener])


if __name__ == "__main__":
    {"http": serve_http, "stdio": mcp.run}[sys.argv[1]]()
