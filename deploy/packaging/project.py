"""What every package says of the project, and what each calls a platform."""

import json
import re
import subprocess
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

_manifest = tomllib.loads((ROOT / "Cargo.toml").read_text("utf-8"))
NAME, DESCRIPTION, KEYWORDS = (_manifest["package"][key] for key in ("name", "description", "keywords"))
VERSION, LICENSE = (_manifest["workspace"]["package"][key] for key in ("version", "license"))

NPM_PLATFORMS = [(system, cpu) for system in ("darwin", "linux", "win32") for cpu in ("arm64", "x64")]


def output(*command, **options) -> bytes:
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout


def host_target() -> str:
    return output("rustc", "--print", "host-tuple").decode().strip()


@dataclass(frozen=True)
class Target:
    """A Rust target."""

    triple: str

    def __post_init__(self):
        systems = "unknown-linux-(gnu|musl)|apple-darwin|pc-windows-msvc"
        if not re.fullmatch(f"(x86_64|aarch64)-({systems})", self.triple):
            raise SystemExit(f"error: there are no packages for {self.triple}")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith("aarch64")

    @property
    def system(self) -> str:
        """As Node calls it."""
        return "win32" if "windows" in self.triple else "darwin" if "darwin" in self.triple else "linux"

    @property
    def cpu(self) -> str:
        return "arm64" if self.is_arm else "x64"

    @property
    def executable(self) -> str:
        return "portico.exe" if self.system == "win32" else "portico"

    def wheel_platforms(self, binary: bytes) -> list[str]:
        if self.system == "win32":
            return ["win_arm64" if self.is_arm else "win_amd64"]
        if self.system == "darwin":
            return ["macosx_11_0_arm64" if self.is_arm else "macosx_11_0_x86_64"]
        machine = self.triple.split("-")[0]
        if self.triple.endswith("musl"):
            # It is static, so it runs beside either C library.
            return [f"manylinux_2_17_{machine}", f"musllinux_1_1_{machine}"]
        newest = max(int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)", binary))
        return [f"manylinux_2_{newest}_{machine}"]


def third_party_notices(target: Target) -> bytes:
    """The licences of the crates in the binary, with each text once."""
    command = ["cargo", "metadata", "--locked", "--format-version=1", f"--filter-platform={target.triple}"]
    metadata = json.loads(output(*command, cwd=ROOT))
    nodes = {node["id"]: node for node in metadata["resolve"]["nodes"]}
    linked, pending = set(), [metadata["resolve"]["root"]]
    while pending:
        for dependency in nodes[pending.pop()]["deps"]:
            is_normal = any(use["kind"] is None for use in dependency["dep_kinds"])
            if is_normal and dependency["pkg"] not in linked:
                linked.add(dependency["pkg"])
                pending.append(dependency["pkg"])

    holders: dict[str, list[str]] = {}
    for crate in metadata["packages"]:
        if crate["id"] in linked and crate["source"]:
            files = sorted(Path(crate["manifest_path"]).parent.rglob("*"))
            notices = [it for it in files if re.match("(?i)licen[cs]e|copying|notice", it.name)]
            texts = [it.read_text("utf-8", "replace").strip() for it in notices if it.is_file()]
            for text in dict.fromkeys(texts) or [f"Licensed under {crate['license']}."]:
                holders.setdefault(text, []).append(f"{crate['name']} {crate['version']}")
    return "\n".join(f"==== {', '.join(names)}\n\n{text}\n" for text, names in holders.items()).encode()
