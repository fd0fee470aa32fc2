// Package registries on loopback, which serve the pinned peers.

import { execFile } from "node:child_process";
import { once } from "node:events";
import { readdir, readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import { defer } from "./lifetime.mjs";
import { npmFolder, uvFolder } from "./peers.mjs";

/** Serves what `answer` gives for a path and the server's origin, or 404. Returns `{ origin, host, paths }`. */
export async function startSite(t, answer) {
  const paths = [];
  const server = createServer(async (request, response) => {
    const path = decodeURIComponent(request.url);
    paths.push(path);
    const found = await answer(path, `http://${request.headers.host}`);
    response.writeHead(found ? 200 : 404, { "content-type": found?.type ?? "text/plain" }).end(found?.body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  defer(t, () => server.close().closeAllConnections());
  const host = `127.0.0.1:${server.address().port}`;
  return { origin: `http://${host}`, host, paths };
}

const readJson = async (...parts) => JSON.parse(await readFile(join(...parts), "utf8"));

/** An npm registry that has every installed peer, packed again from its folder. */
export async function startNpmRegistry(t) {
  const { packages } = await readJson(npmFolder, "node_modules/.package-lock.json");
  const folders = Object.keys(packages);
  const tarballs = new Map();

  async function pack(folder) {
    const path = join(npmFolder, folder);
    const args = ["-cf", "-", "--exclude", "node_modules", "-C", dirname(path), `./${basename(path)}`];
    // npm drops the first step of each path, which must be the package's folder.
    args.unshift("--transform", "s,^\\./,,");
    const options = { encoding: "buffer", maxBuffer: 1 << 28 };
    return { body: (await promisify(execFile)("tar", args, options)).stdout };
  }

  async function describe(name, origin) {
    const versions = {};
    for (const folder of folders.filter((it) => it.endsWith(`node_modules/${name}`))) {
      const manifest = await readJson(npmFolder, folder, "package.json");
      versions[manifest.version] = { ...manifest, dist: { tarball: `${origin}/${folder}.tgz` } };
    }
    const [latest] = Object.keys(versions);
    const body = JSON.stringify({ name, versions, "dist-tags": { latest } });
    return latest && { type: "application/json", body };
  }

  return startSite(t, (path, origin) => {
    const folder = folders.find((it) => path === `/${it}.tgz`);
    if (!folder) return describe(path.slice(1), origin);
    if (!tarballs.has(folder)) tarballs.set(folder, pack(folder));
    return tarballs.get(folder);
  });
}

/** A Python package index, at `/simple`, that has the wheels of peers/wheels.txt. */
export async function startPythonIndex(t) {
  const folder = join(uvFolder, "wheels");
  const wheels = await readdir(folder);
  return startSite(t, async (path) => {
    const [, section, name] = path.split("/");
    if (section === "files") return wheels.includes(name) && { body: await readFile(join(folder, name)) };
    const own = wheels.filter((wheel) => wheel.split("-")[0].replaceAll("_", "-") === name);
    const links = own.map((wheel) => `<a href="/files/${wheel}">${wheel}</a>`);
    return own.length > 0 && { type: "text/html", body: links.join("\n") };
  });
}
