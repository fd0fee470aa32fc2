// Real git and git-lfs, through the relay, against a real Gitea.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readFile, writeFile } from "node:fs/promises";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { startGateway } from "./harness/gateway.mjs";
import { forgePath, startGitea } from "./harness/gitea.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { listen } from "./harness/ports.mjs";

const token = "the-token-of-the-gateway";

/** A proxy before the port that `target()` gives, which records the headers of every request. */
async function recordingProxy(t, target) {
  const seen = [];
  const server = createServer((incoming, outgoing) => {
    const { method, url: path, headers } = incoming;
    seen.push(`${method} ${path} ${incoming.rawHeaders.join(" ")}`);
    const onward = request({ host: "127.0.0.1", port: target(), method, path, headers }, (response) =>
      response.pipe(outgoing.writeHead(response.statusCode, response.headers)),
    );
    incoming.pipe(onward.on("error", () => outgoing.destroy()));
  });
  return { seen, url: `http://127.0.0.1:${await listen(t, server)}` };
}

/** git, with no configuration but its test's. It returns all that git and git-lfs traced. */
async function client(t) {
  const home = await temporaryFolder(t);
  const env = { PATH: forgePath, HOME: home, GIT_CONFIG_NOSYSTEM: "1", GIT_TERMINAL_PROMPT: "0" };
  const tracing = { GIT_TRACE: "1", GIT_CURL_VERBOSE: "1", GIT_TRACE_REDACT: "0", LFS_DEBUG_HTTP: "1" };
  const options = { cwd: home, env: { ...env, ...tracing }, maxBuffer: 64 << 20 };
  const git = async (...args) => (await promisify(execFile)("git", args, options)).stderr;
  await git("config", "--global", "user.name", "Ada");
  await git("config", "--global", "user.email", "ada@example.com");
  await git("lfs", "install");
  return { home, git };
}

/** How git is given the gateway's token, and whether the relay reaches Gitea by the address in its links. */
const setups = {
  "a header for the gateway's URL": {
    usesRootUrl: true,
    signIn: ({ git }, origin) =>
      git("config", "--global", `http.${origin}/.extraHeader`, `Authorization: Bearer ${token}`),
  },
  "a credential helper, and a forge whose links have another address": {
    usesRootUrl: false,
    async signIn({ git, home }, origin) {
      await git("config", "--global", "credential.helper", "store");
      await writeFile(join(home, ".git-credentials"), `${origin.replace("//", `//ada:${token}@`)}\n`);
    },
  },
};

for (const [name, { usesRootUrl, signIn }] of Object.entries(setups)) {
  test(`LFS pushes and clones with ${name}, and neither secret crosses`, async (t) => {
    const root = await recordingProxy(t, () => gitea.port);
    const target = usesRootUrl ? root : await recordingProxy(t, () => gitea.port);
    const gitea = await startGitea(t, `${root.url}/`);
    const created = await fetch(`http://127.0.0.1:${gitea.port}/api/v1/user/repos`, {
      method: "POST",
      headers: { authorization: gitea.authorization, "content-type": "application/json" },
      body: JSON.stringify({ name: "app", private: true, auto_init: true }),
    });
    assert.equal(created.status, 201);

    const relay = { relay_url: target.url, relay_headers: { Authorization: gitea.authorization } };
    const config = { auth_token: token, upstreams: [{ name: "forge", ...relay }] };
    const { origin } = new URL(await startGateway(t, config));
    const remote = `${origin}/forge/http/bot/app.git`;
    const machine = await client(t);
    const { git, home } = machine;
    await signIn(machine, origin);

    const contents = randomBytes(3 << 20);
    await git("clone", remote, "first");
    await git("-C", "first", "lfs", "track", "*.bin");
    await writeFile(join(home, "first/large.bin"), contents);
    await git("-C", "first", "add", ".");
    await git("-C", "first", "commit", "-m", "Add a large file");
    const traces = (await git("-C", "first", "push")) + (await git("clone", remote, "second"));
    assert.ok(contents.equals(await readFile(join(home, "second/large.bin"))));

    assert.ok(traces.includes('"actions"'), "the trace has the batch replies");
    assert.ok(!traces.includes(gitea.authorization.split(" ")[1]), "git saw the forge's credential");
    for (const method of ["PUT", "GET"]) {
      assert.ok(target.seen.some((line) => line.startsWith(`${method} /bot/app.git/info/lfs/objects/`)));
    }
    for (const line of target.seen) {
      assert.ok(!line.includes(token) && !line.includes(btoa(`ada:${token}`)), line);
    }
    if (!usesRootUrl) assert.deepEqual(root.seen, []);

    const clients = [{ name: "reader", token, allow: ["forge:fetch"] }];
    const forReading = new URL(await startGateway(t, { clients, upstreams: config.upstreams })).origin;
    await signIn(machine, forReading);
    await git("clone", remote.replace(origin, forReading), "third");
    assert.ok(contents.equals(await readFile(join(home, "third/large.bin"))));
    await writeFile(join(home, "third/large.bin"), "changed");
    await git("-C", "third", "commit", "-am", "Change it");
    await assert.rejects(git("-C", "third", "push"), /You may fetch from forge with git, but not push/);
    await assert.rejects(git("-C", "third", "lfs", "push", "origin", "HEAD"), /403/);
    const planted = await fetch(`${forReading}/forge/http/api/v1/repos/bot/app/contents/git-upload-pack`, {
      method: "POST",
      headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
      body: JSON.stringify({ content: btoa("planted") }),
    });
    assert.equal(planted.status, 403);
  });
}
