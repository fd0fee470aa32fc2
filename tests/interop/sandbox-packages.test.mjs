// Servers that npx and uvx install inside a sandbox, and that then work under its rules.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";
import { sdks } from "./clients/index.mjs";
import { journalLine } from "./harness/journal.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { uvFolder } from "./harness/peers.mjs";
import { startNpmRegistry, startPythonIndex, startSite } from "./harness/registries.mjs";
import { bearer, tokens } from "./harness/replicas.mjs";
import { startServer } from "./harness/server.mjs";

const NOBODY = "65534";

/** Root can become anyone. The programs are mounted into `folder`, since the way to them may be closed to others. */
async function asNobody(folder, programs) {
  const names = Object.keys(programs);
  const mounted = Object.fromEntries(names.map((name) => [name, join(folder, "programs", name)]));
  await Promise.all(names.map((name) => mkdir(mounted[name], { recursive: true })));
  execFileSync("chown", ["-R", `${NOBODY}:${NOBODY}`, folder]);
  const mountAll = 'while [ "$1" != -- ]; do mount --bind "$1" "$2" || exit; shift 2; done; shift; exec "$@"';
  const prefix = [
    ...["unshare", "--mount", "sh", "-c", mountAll, "sh"],
    ...names.flatMap((name) => [programs[name], mounted[name]]),
    ...["--", "setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"],
  ];
  return { prefix, programs: mounted };
}

const asThisUser = (_, programs) => ({ prefix: [], programs });
const asRootOfNamespace = (_, programs) => ({ prefix: ["unshare", "--map-root-user"], programs });

const isRoot = process.getuid() === 0;
const users = {
  root: isRoot ? asThisUser : asRootOfNamespace,
  "another user": isRoot ? asNobody : asThisUser,
};

/** Runs a gateway as `user`, with a home folder that has `files`. It has two callers, and `call` is Ada's. */
async function serve(t, user, folder, files, upstreams) {
  const clients = Object.entries(tokens).map(([name, token]) => ({ name, token }));
  const waits = { startup_timeout: "200s", startup_wait: "200s" };
  const config = { ...waits, log_file: "journal.jsonl", clients, upstreams };
  for (const [name, text] of Object.entries({ ...files, "portico.yaml": JSON.stringify(config) })) {
    await mkdir(dirname(join(folder, name)), { recursive: true });
    await writeFile(join(folder, name), text);
  }
  const { prefix, programs } = await user(folder, {
    gateway: dirname(process.env.PORTICO_BIN),
    node: dirname(dirname(process.execPath)),
    uv: join(uvFolder, "env"),
  });
  const gateway = process.env.PORTICO_BIN.replace(dirname(process.env.PORTICO_BIN), programs.gateway);
  const [command, ...args] = [...prefix, gateway, "serve", "-c", join(folder, "portico.yaml")];
  const env = {
    HOME: folder,
    PATH: `${programs.uv}/bin:${programs.node}/bin:/usr/bin:/bin`,
    PORTICO_LISTEN_ADDR: "127.0.0.1:0",
  };
  const url = await startServer(t, "portico", { command, args, env });
  async function caller(token) {
    const client = await sdks.typeScriptV1.connect(t, { type: "http", url, headers: bearer(token) });
    return (name, values) => client.callTool({ name, arguments: values });
  }
  const denial = (upstream, host) =>
    journalLine(
      join(folder, "journal.jsonl"),
      (line) => line.event === "sandbox_denied" && line.upstream === upstream && line.detail.startsWith(host),
    );
  return { call: await caller(tokens.ada), callAsBob: await caller(tokens.bob), denial, url };
}

const startPage = (t) => startSite(t, (path) => path === "/page" && { body: "a listed page" });

for (const [name, user] of Object.entries(users)) {
  test(`npx installs and runs servers in a sandbox, as ${name}`, async (t) => {
    const [folder, registry, page] = await Promise.all([
      temporaryFolder(t),
      startNpmRegistry(t),
      startPage(t),
    ]);
    const files = {
      ".npmrc": `registry=${registry.origin}\n//${registry.host}/:_authToken=may-publish\n`,
      "docs/guide.txt": "a guide",
      "out/.keep": "",
    };
    // The server itself is told that it may use the whole home folder.
    const roots = ["docs", "out", folder];
    const sandbox = { read: ["docs"], write: ["out"], network: [page.host] };
    const { call, callAsBob, denial, url } = await serve(t, user, folder, files, [
      {
        name: "files",
        command: "npx",
        args: ["-y", "@modelcontextprotocol/server-filesystem", ...roots],
        sandbox,
      },
      {
        name: "web",
        command: "npm",
        args: ["exec", "-y", "@modelcontextprotocol/server-everything"],
        sandbox,
      },
    ]);

    const read = (path) => call("files__read_text_file", { path: join(folder, path) });
    const write = (path) => call("files__write_file", { path: join(folder, path), content: "new" });
    assert.equal((await read("docs/guide.txt")).content[0].text, "a guide");
    assert.match((await read(".npmrc")).content[0].text, /^(ENOENT|EACCES)/);
    assert.match((await write("out/new.txt")).content[0].text, /^Successfully/);
    assert.equal(await readFile(join(folder, "out/new.txt"), "utf8"), "new");
    assert.match((await write("docs/new.txt")).content[0].text, /^(EROFS|EACCES)/);

    const download = (data) => call("web__gzip-file-as-resource", { data, outputType: "resource" });
    const { content } = await download(`${page.origin}/page`);
    assert.equal(String(gunzipSync(Buffer.from(content[0].resource.blob, "base64"))), "a listed page");
    for (const refused of ["https://unlisted.invalid", url, `${registry.origin}/after-the-install`]) {
      assert.ok((await download(refused)).isError, refused);
      await denial("web", new URL(refused).host);
    }
    assert.ok(!registry.paths.includes("/after-the-install"));

    // The registry opens again for a later start, at which npx asks it for a newer version.
    const asked = registry.paths.length;
    assert.match((await callAsBob("web__echo", { message: "later" })).content[0].text, /later/);
    assert.ok(registry.paths.length > asked);
  });

  test(`uvx installs and runs a server in a sandbox, as ${name}`, async (t) => {
    const [folder, index, page] = await Promise.all([temporaryFolder(t), startPythonIndex(t), startPage(t)]);
    const files = { ".config/uv/uv.toml": `[[index]]\nurl = "${index.origin}/simple"\ndefault = true\n` };
    const args = ["mcp-server-fetch", "--allow-private-ips"];
    const { call, callAsBob, denial, url } = await serve(t, user, folder, files, [
      { name: "web", command: "uvx", args, sandbox: { network: [page.host] } },
    ]);

    const download = (address) => call("web__fetch", { url: address, raw: true });
    assert.match((await download(`${page.origin}/page`)).content[0].text, /a listed page/);
    for (const refused of ["https://unlisted.invalid", url, `${index.origin}/after-the-install`]) {
      assert.ok((await download(refused)).isError, refused);
      await denial("web", new URL(refused).host);
    }
    assert.ok(!index.paths.includes("/after-the-install"));
    const later = await callAsBob("web__fetch", { url: `${page.origin}/page`, raw: true });
    assert.match(later.content[0].text, /a listed page/);
    assert.ok(!existsSync(join(folder, ".cache")), "uv wrote to the user's own cache");
  });
}
