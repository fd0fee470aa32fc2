// Upstreams that are given each caller's own key, among three replicas.

import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { test } from "node:test";
import * as plain from "./clients/plain.mjs";
import { eventually } from "./harness/eventually.mjs";
import { keyed } from "./harness/peers.mjs";
import { exited } from "./harness/placement.mjs";
import { bearer, startReplicas } from "./harness/replicas.mjs";
import { startServer } from "./harness/server.mjs";

const KINDS = ["child", "sessionless", "sessions"];
const KEY = { KEY: `\${caller.secrets.key}` };
const tokenOf = (name) => `${name}-0123456789abcdefghij`;
const client = (name) => ({ name, token: tokenOf(name), secrets: { key: `key-0123456789-of-${name}` } });

async function tools({ url }, name) {
  const response = await plain.post(`${url}/mcp`, plain.request("tools/list"), bearer(tokenOf(name)));
  const { result } = await plain.messages(response).last();
  return result.tools.map((tool) => tool.name).sort();
}

const call = (replica, name, kind) =>
  plain.call(replica, `${kind}__${name}`, {}, {}, { token: tokenOf(name) });

test("each call goes out as its caller at every replica", async (t) => {
  const remote = async (name) => ({ name, url: await startServer(t, name, keyed(name)), headers: KEY });
  const upstreams = [
    { name: "child", ...keyed("stdio"), env: KEY },
    await remote("sessionless"),
    await remote("sessions"),
  ].map((upstream) => ({ ...upstream, caller_secrets: { key: "Your key" } }));
  const clients = [
    ...["cat", "dan", "eli"].map(client),
    { ...client("fay"), secrets: { key: "revoked-0123456789" } },
  ];
  const { replicas, store, config, file } = await startReplicas(t, () => ({ upstreams, clients }));
  const identities = async (name, kind) =>
    new Set(await Promise.all(replicas.map(async (it) => plain.textOf(await call(it, name, kind)))));

  await t.test("a caller has its own lists without calling, even from all replicas at once", async () => {
    for (const name of ["cat", "dan"]) {
      const own = KINDS.map((kind) => `${kind}__${name}`);
      assert.deepEqual(await Promise.all(replicas.map((it) => tools(it, name))), [own, own, own]);
    }
    assert.doesNotMatch(String(await tools(replicas[0], "ada")), /cat|dan/);
  });

  await t.test("a caller has one child and one session, whether a list or a call came first", async () => {
    for (const name of ["cat", "dan", "eli"]) {
      for (const kind of KINDS) {
        const [only, ...others] = await identities(name, kind);
        assert.deepEqual(others, []);
        assert.match(only, new RegExp(` ${name}$`));
      }
    }
  });

  await t.test("a key that the server refuses is named as the cause at every replica", async () => {
    for (const replica of replicas) {
      const { result } = await call(replica, "fay", "sessions");
      assert.match(result.content[0].text, /did not accept the key/);
    }
  });

  await t.test("a call that needs no session asks no other replica", async () => {
    const published = async (kind) => {
      await store.command("CONFIG", "RESETSTAT");
      await identities("cat", kind);
      return /cmdstat_s?publish/.test(await store.command("INFO", "commandstats"));
    };
    assert.equal(await published("sessions"), true);
    await eventually(async () => assert.equal(await published("sessionless"), false));
  });

  await t.test("without the key the child stops, and every replica refuses and lists nothing", async () => {
    const [child] = await identities("cat", "child");
    const without = config.clients.map((it) => (it.name === "cat" ? { ...it, secrets: {} } : it));
    await writeFile(file, JSON.stringify({ ...config, clients: without }));
    for (const replica of replicas) replica.signal("SIGHUP");
    await exited(child);
    for (const replica of replicas) {
      await eventually(async () => assert.doesNotMatch(String(await tools(replica, "cat")), /__cat/));
      for (const kind of KINDS) {
        const { result } = await call(replica, "cat", kind);
        assert.equal(result._meta["portico/refusal"].reason, "needs_account");
      }
    }
    assert.equal((await identities("dan", "child")).size, 1);
  });
});
