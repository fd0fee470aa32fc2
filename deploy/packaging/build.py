#!/usr/bin/env python3
"""Packs a binary as a release archive, two npm packages and a wheel, and writes SHA256SUMS.

The binary must run here, since it writes its own completions and manual pages.
"""

import argparse
import base64
import gzip
import hashlib
import io
import json
import os
import re
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

from project import (
    DESCRIPTION,
    KEYWORDS,
    LICENSE,
    NAME,
    NPM_PLATFORMS,
    ROOT,
    VERSION,
    Target,
    host_target,
    output,
    third_party_notices,
)

COMPLETIONS = {
    "bash": "portico.bash",
    "elvish": "portico.elv",
    "fish": "portico.fish",
    "powershell": "_portico.ps1",
    "zsh": "_portico",
}
# The same input gives the same bytes. The default is the earliest time that a zip file can hold.
EPOCH = int(os.environ.get("SOURCE_DATE_EPOCH", "315532800"))
# On GitHub. npm refuses provenance for a package that does not name its repository.
REPOSITORY = os.environ.get("GITHUB_REPOSITORY")


class File(NamedTuple):
    data: bytes
    mode: int = 0o644


Files = dict[str, File]


def source(path: str, mode: int = 0o644) -> File:
    """A text file of the project, with Unix line ends whatever the checkout has."""
    return File((ROOT / path).read_text("utf-8").encode(), mode)


def under(folder: str, files: Files) -> Files:
    return {f"{folder}/{name}": file for name, file in files.items()}


def write_tar(path: Path, files: Files):
    with gzip.GzipFile(path, "wb", 6, mtime=EPOCH) as stream, tarfile.open(fileobj=stream, mode="w") as tar:
        for name, file in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode, entry.mtime = len(file.data), file.mode, EPOCH
            tar.addfile(entry, io.BytesIO(file.data))


def write_zip(path: Path, files: Files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, file in files.items():
            entry = zipfile.ZipInfo(name, time.gmtime(EPOCH)[:6])
            entry.create_system, entry.external_attr = 3, (0o100000 | file.mode) << 16
            archive.writestr(entry, file.data, zipfile.ZIP_DEFLATED)


def write_archive(out: Path, target: Target, binary: Path, payload: Files):
    files = payload | {name: source(name) for name in ("README.md", "CHANGELOG.md")}
    files |= {f"docs/{page.name}": source(f"docs/{page.name}") for page in sorted(ROOT.glob("docs/*.md"))}
    pictures = sorted(it for it in ROOT.glob("docs/*") if it.suffix in (".png", ".svg"))
    files |= {f"docs/{it.name}": File(it.read_bytes()) for it in pictures}
    for shell, name in COMPLETIONS.items():
        files[f"completions/{name}"] = File(output(binary, "completion", shell))
    with tempfile.TemporaryDirectory() as folder:
        output(binary, "man", "--dir", folder)
        files |= {f"man/man1/{it.name}": File(it.read_bytes()) for it in sorted(Path(folder).iterdir())}
    stem = f"portico-{VERSION}-{target.triple}"
    write, extension = (write_zip, "zip") if target.system == "win32" else (write_tar, "tar.gz")
    write(out / f"{stem}.{extension}", under(stem, files))


def write_npm_package(out: Path, name: str, fields: dict, files: Files):
    manifest = {"name": name, "version": VERSION, "description": DESCRIPTION, "license": LICENSE} | fields
    if REPOSITORY:
        manifest["repository"] = {"type": "git", "url": f"git+https://github.com/{REPOSITORY}.git"}
    files = {"package.json": File(json.dumps(manifest, indent=2).encode() + b"\n")} | files
    write_tar(out / f"{name}-{VERSION}.tgz", under("package", files))


def write_npm_packages(out: Path, target: Target, payload: Files):
    # Yarn would otherwise leave the binary inside a zip file.
    platform = {"os": [target.system], "cpu": [target.cpu], "preferUnplugged": True}
    if target.triple.endswith("gnu"):
        platform["libc"] = ["glibc"]
    write_npm_package(out, f"{NAME}-{target.system}-{target.cpu}", platform, payload)
    launcher = {
        "keywords": KEYWORDS,
        "bin": {NAME: "portico.js", "portico": "portico.js"},
        "engines": {"node": ">=18"},
        "optionalDependencies": {f"{NAME}-{system}-{cpu}": VERSION for system, cpu in NPM_PLATFORMS},
    }
    files = {name: source(name) for name in ("LICENSE", "README.md")}
    write_npm_package(
        out, NAME, launcher, files | {"portico.js": source("deploy/packaging/npm/portico.js", 0o755)}
    )


def write_wheel(out: Path, target: Target, binary: File, licences: Files):
    module = NAME.replace("-", "_")
    # 1.0.0-rc.1 is 1.0.0rc1 to Python.
    version = re.sub(r"-(?:(a)lpha|(b)eta|(rc))\.?", r"\1\2\3", VERSION)
    stem, platforms = f"{module}-{version}", target.wheel_platforms(binary.data)
    metadata = [
        "Metadata-Version: 2.4",
        f"Name: {NAME}",
        f"Version: {version}",
        f"Summary: {DESCRIPTION}",
        f"Keywords: {','.join(KEYWORDS)}",
        f"License-Expression: {LICENSE}",
        *(f"License-File: {name}" for name in licences),
        *([f"Project-URL: Repository, https://github.com/{REPOSITORY}"] if REPOSITORY else []),
        "Requires-Python: >=3.8",
        "Description-Content-Type: text/markdown",
        "",
        source("README.md").data.decode(),
    ]
    wheel = ["Wheel-Version: 1.0", "Generator: portico", "Root-Is-Purelib: false"]
    texts = {
        "METADATA": metadata,
        "WHEEL": wheel + [f"Tag: py3-none-{platform}" for platform in platforms],
        "entry_points.txt": ["[console_scripts]", f"{NAME} = {module}:main"],
    }
    info = {name: File("\n".join([*lines, ""]).encode()) for name, lines in texts.items()}
    files = {
        f"{module}.py": source(f"deploy/packaging/python/{module}.py"),
        f"{stem}.data/scripts/{target.executable}": binary,
        **under(f"{stem}.dist-info", info | under("licenses", licences)),
    }
    record, rows = f"{stem}.dist-info/RECORD", ""
    for name, file in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(file.data).digest()).rstrip(b"=").decode()
        rows += f"{name},sha256={digest},{len(file.data)}\n"
    files[record] = File(f"{rows}{record},,\n".encode())
    write_zip(out / f"{stem}-py3-none-{'.'.join(platforms)}.whl", files)


def write_sums(out: Path):
    packages = sorted(it for it in out.iterdir() if it.suffix in (".gz", ".tgz", ".whl", ".zip"))
    lines = (f"{hashlib.sha256(it.read_bytes()).hexdigest()}  {it.name}\n" for it in packages)
    (out / "SHA256SUMS").write_bytes("".join(lines).encode())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="such as target/release/portico")
    parser.add_argument("--target", help="the binary's Rust target; by default this machine's")
    parser.add_argument("--out", type=Path, default=ROOT / "target/dist", help="by default target/dist")
    arguments = parser.parse_args()
    target, path, out = Target(arguments.target or host_target()), arguments.binary.resolve(), arguments.out

    if not path.is_file():
        raise SystemExit(f"error: there is no binary at {path}")
    built = json.loads(output(path, "version", "--json"))
    if built["version"] != VERSION or not target.triple.startswith(built["arch"]):
        raise SystemExit(f"error: {path} is not version {VERSION} for {target.triple}")
    binary = File(path.read_bytes(), 0o755)
    licences = {"LICENSE": source("LICENSE"), "THIRD-PARTY-NOTICES": File(third_party_notices(target))}
    payload = {target.executable: binary} | licences

    out.mkdir(parents=True, exist_ok=True)
    write_archive(out, target, path, payload)
    write_npm_packages(out, target, payload)
    write_wheel(out, target, binary, licences)
    write_sums(out)
    print((out / "SHA256SUMS").read_text(), end="")


if __name__ == "__main__":
    main()
