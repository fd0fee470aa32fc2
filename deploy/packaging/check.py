#!/usr/bin/env python3
"""Installs what build.py packed, and the git repository, outside the checkout. Each must make a tool call.

It needs Node with npm, and fetches uv from PyPI.
"""

import argparse
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from threading import Timer

from project import NAME, ROOT, VERSION, Target, host_target, output
from registry import npm_registry

UV = "uv==0.12.21"
TIMEOUT_SECONDS = 120


def expect(condition, problem: str):
    if not condition:
        raise SystemExit(f"error: {problem}")


def program(name: str, folder: Path | None = None) -> str:
    """Its path, with whichever extension it has on Windows."""
    found = shutil.which(name, path=folder)
    expect(found, f"there is no {name} in {folder or 'PATH'}")
    return found


def call_a_tool(label: str, *command, signalled: bool = True):
    """Talks to the demo over stdio, as an MCP client would, and stops it."""
    client = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "check", "version": "1"},
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([*command, "serve", "--demo", "--stdio"], **pipes) as gateway:
        deadline = Timer(TIMEOUT_SECONDS, gateway.kill)
        deadline.daemon = True
        deadline.start()

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=gateway.stdin, flush=True)

        def request(number: int, method: str, params: dict):
            send(id=number, method=method, params=params)
            answers = (it for it in map(json.loads, gateway.stdout) if it.get("id") == number)
            answer = next(answers, {})
            expect("result" in answer, f"{label}: {method} got {answer or 'no answer'}")
            return answer["result"]

        server = request(1, "initialize", client)["serverInfo"]
        expect(server["version"] == VERSION, f"{label}: it is {server}")
        send(method="notifications/initialized")
        result = request(2, "tools/call", {"name": "demo__echo", "arguments": {"text": label}})
        expect(result["content"][0]["text"] == label, f"{label}: the tool said {result}")
        # Only the gateway's own drain exits with 0, so this shows that a launcher passes the signal on.
        if signalled and os.name != "nt":
            gateway.terminate()
        else:
            gateway.stdin.close()
        expect(gateway.wait() == 0, f"{label}: it stopped with {gateway.returncode}")
        deadline.cancel()
    status = subprocess.run([*command, "no-such-command"], check=False, capture_output=True).returncode
    expect(status == 2, f"{label}: wrong usage exits with {status}")
    print(f"ok: {label}", flush=True)


def check_archive(options):
    sums = dict(line.split()[::-1] for line in (options.dist / "SHA256SUMS").read_text().splitlines())
    for name, digest in sums.items():
        actual = hashlib.sha256((options.dist / name).read_bytes()).hexdigest()
        expect(actual == digest, f"{name} does not match SHA256SUMS")
    stem = f"portico-{VERSION}-{Target(options.target or host_target()).triple}"
    archives = [name for name in sums if name.startswith(stem)]
    expect(archives, f"SHA256SUMS has no {stem}")
    shutil.unpack_archive(options.dist / archives[0])
    for name in ("LICENSE", "THIRD-PARTY-NOTICES", "completions/_portico", "man/man1/portico-serve.1"):
        expect(Path(stem, name).stat().st_size > 0, f"{name} is empty")
    call_a_tool("the archive", program("portico", Path.cwd() / stem))


def check_npm(options):
    with npm_registry(options.dist) as url:
        flags = [f"--registry={url}", f"--cache={Path.cwd() / 'cache'}", "--noproxy=127.0.0.1"]
        flags += ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
        tarball = options.dist / f"{NAME}-{VERSION}.tgz"
        call_a_tool("npx", program("npx"), "--yes", *flags, NAME, signalled=False)
        output(program("npm"), "install", "--prefix=local", *flags, tarball)
        call_a_tool("npm install", program("portico", Path.cwd() / "local/node_modules/.bin"))
        output(program("npm"), "install", "--prefix=bare", "--omit=optional", *flags, tarball)
    both = [tarball, *options.dist.glob(f"{NAME}-*-*-{VERSION}.tgz")]
    output(program("npm"), "install", "--global", "--prefix=global", "--offline", "--cache=empty", *both)
    commands = Path.cwd() / ("global" if os.name == "nt" else "global/bin")
    call_a_tool("npm install --global", program("portico", commands))
    bare = subprocess.run(
        [program("portico", Path.cwd() / "bare/node_modules/.bin")], check=False, capture_output=True
    )
    expect(b"optional dependencies" in bare.stderr, f"with no binary, the launcher says {bare.stderr}")


def check_wheel(options):
    venv.create("venv", with_pip=True)
    scripts = Path.cwd() / "venv" / ("Scripts" if os.name == "nt" else "bin")
    local = ["--no-index", "--find-links", options.dist]
    output(program("pip", scripts), "install", "--pre", *local, NAME)
    call_a_tool("pip install", program("portico", scripts))
    # uvx must find its own copy.
    output(program("pip", scripts), "uninstall", "--yes", NAME)
    output(program("pip", scripts), "install", "--disable-pip-version-check", UV)
    call_a_tool(
        "uvx", program("uvx", scripts), "--cache-dir=cache", f"--python={sys.executable}", *local, NAME
    )


def check_git(options):
    commit = output("git", "rev-parse", "HEAD", cwd=ROOT).decode().strip()
    flags = ["--git", ROOT.as_uri(), "--rev", commit, "--root", Path.cwd(), *shlex.split(options.cargo_flags)]
    output("cargo", "install", "--locked", *flags)
    call_a_tool("cargo install --git", program("portico", Path.cwd() / "bin"))


def main():
    checks = {"archive": check_archive, "npm": check_npm, "wheel": check_wheel, "git": check_git}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=checks, default=list(checks), help="git builds HEAD")
    parser.add_argument("--dist", type=Path, default=ROOT / "target/dist", help="by default target/dist")
    parser.add_argument("--target", help="as given to build.py")
    parser.add_argument("--cargo-flags", default="", help="for cargo install, as in --cargo-flags=--debug")
    parser.add_argument("--image", help="try this Docker image instead")
    options = parser.parse_args()
    if options.image:
        return call_a_tool(options.image, "docker", "run", "--rm", "-i", "--read-only", options.image)
    options.dist = options.dist.resolve()
    for name in options.only:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            os.chdir(folder)
            os.environ |= {"PORTICO_STATE_DIR": str(Path(folder, "state")), "LOGGING": "warn"}
            try:
                checks[name](options)
            finally:
                os.chdir(ROOT)


if __name__ == "__main__":
    main()
