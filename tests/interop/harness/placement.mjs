// Three replicas with many callers, so that each test can start with a caller who has no instance.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { setTimeout } from "node:timers/promises";
import * as plain from "../clients/plain.mjs";
import { eventually, WAIT_TIMEOUT_MS } from "./eventually.mjs";
import { controllable } from "./peers.mjs";
import { bearer, startReplicas } from "./replicas.mjs";
import { startServer } from "./server.mjs";

const clients = Array.from({ length: 160 }, (_, number) => ({
  name: `caller${number}`,
  token: `caller${number}-0123456789abcdefghij`,
}));

/** The upstreams that are servers/controllable.mjs: on stdio, and over HTTP with sessions. */
export const KINDS = ["child", "remote"];

function caller({ name, token }) {
  const headers = bearer(token);
  const ask = async ({ url }, message) =>
    plain.messages(await plain.post(`${url}/mcp`, message, headers)).last();
  const call = (replica, tool, args = {}, more = {}) => plain.call(replica, tool, args, more, { token });
  const says = async (...args) => plain.textOf(await call(...args));
  return {
    name,
    token,
    /** The response to a request that has no session. */
    ask,
    /** The response to a modern client's call, and its text. */
    call,
    says,
    identity: (replica, upstream) => says(replica, `${upstream}__identity`),
    /** What the one instance that answers at each of these replicas calls itself. */
    async oneIdentity(replicas, upstream) {
      const found = new Set(await Promise.all(replicas.map((it) => this.identity(it, upstream))));
      assert.equal(found.size, 1, `${upstream} has several instances`);
      return [...found][0];
    },
    session: (t, replica) => plain.openSession(t, replica, undefined, headers),
    resources: async (replica) => (await ask(replica, plain.request("resources/list"))).result.resources,
  };
}

/** Waits for the end of the child that gave this identity. */
export const exited = (identity) =>
  eventually(() => assert.ok(!existsSync(`/proc/${identity.split(" ")[0]}`), "the child still runs"));

/** The next message of a stream with this method. */
export async function nextOf(stream, method) {
  const deadline = setTimeout(WAIT_TIMEOUT_MS, undefined, { ref: false });
  for (;;) {
    const message = (await Promise.race([stream.next(), deadline])) ?? assert.fail(`no ${method} came`);
    if (message.method === method) return message;
  }
}

/** Starts replicas with these `settings`, the upstreams of `KINDS` on default ones, and those of `more`. */
export async function startPlacement(t, more = [], settings = {}) {
  const url = await startServer(t, "controllable", controllable("http"));
  const upstreams = [{ name: "child", ...controllable() }, { name: "remote", url }, ...more];
  const deployment = await startReplicas(t, () => ({ ...settings, upstreams, clients }));
  const unused = clients.values();
  return {
    ...deployment,
    newCaller: () => caller(unused.next().value),
    /** How many claims the store has. */
    async claimCount() {
      const sum = `local n = 0
        for _, key in ipairs(redis.call('KEYS', '*:claims:*')) do n = n + redis.call('HLEN', key) end
        return n`;
      return Number(await deployment.store.command("EVAL", sum, "0"));
    },
    /** Gives one replica other settings, which it has taken on once `check` passes. */
    async reload(replica, changes, check) {
      await writeFile(deployment.file, JSON.stringify({ ...deployment.config, ...changes }));
      replica.signal("SIGHUP");
      await eventually(check);
    },
  };
}
