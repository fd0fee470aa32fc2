// Three replicas with one Valkey, behind nginx with TLS, a path prefix and round-robin.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { trustedCertificate } from "./certificates.mjs";
import { eventually } from "./eventually.mjs";
import { temporaryFolder } from "./lifetime.mjs";
import { startNginx } from "./nginx.mjs";
import { stablePort } from "./ports.mjs";
import { runServer } from "./server.mjs";
import { valkey } from "./valkey.mjs";

/** The tokens of two callers with full access. */
export const tokens = { ada: "ada-0123456789abcdefghij", bob: "bob-0123456789abcdefghij" };
export const bearer = (token = tokens.ada) => ({ authorization: `Bearer ${token}` });

async function replica(t, name, port, file, env) {
  const state = await temporaryFolder(t);
  const url = `http://127.0.0.1:${port}`;
  const journalFile = join(state, "calls.jsonl");
  const command = {
    command: process.env.PORTICO_BIN,
    args: ["serve", "--config", file, "--listen", `127.0.0.1:${port}`],
    env: { ...env, PORTICO_STATE_DIR: state },
  };
  let running;

  const text = async (path) => (await fetch(url + path, { headers: bearer() })).text();
  return {
    url,
    port,
    async start() {
      running = await runServer(t, name, command);
      await eventually(async () => assert.equal(await text("/readyz"), "ready\n"));
    },
    stop: (signal) => running.stop(signal),
    signal: (signal) => running.signal(signal),
    /** Waits until `portico_store_up` has this value. */
    seesStore: (value) =>
      eventually(async () =>
        assert.match(await text("/metrics"), new RegExp(`^portico_store_up ${value}$`, "m")),
      ),
    journal: async () =>
      (existsSync(journalFile) ? await readFile(journalFile, "utf8") : "")
        .split("\n")
        .slice(0, -1)
        .map(JSON.parse),
  };
}

/**
 * `settings` is given the certificate's files and `publicUrl`. With `storeless`, Valkey is not started. `callers` are
 * those of `tokens` that the replicas admit.
 */
export async function startReplicas(t, settings, { storeless, callers = Object.keys(tokens) } = {}) {
  const certificate = await trustedCertificate(t);
  const store = await valkey(t, certificate);
  if (!storeless) await store.start();

  const folder = await temporaryFolder(t);
  const port = await stablePort();
  const publicUrl = `https://127.0.0.1:${port}/gateway`;
  const own = await settings({ ...certificate, publicUrl });
  const clients = [...(own.clients ?? []), ...callers.map((name) => ({ name, token: tokens[name] }))];
  // Some tests count the store's commands, which a save of the totals would add to.
  const config = { public_url: publicUrl, drain_delay: "300ms", usage_save_interval: "1h", ...own, clients };
  const file = join(folder, "portico.yaml");
  await writeFile(file, JSON.stringify(config));

  const env = {
    PORTICO_REDIS_URL: store.url,
    PORTICO_SECRET_KEY: randomUUID(),
    SSL_CERT_FILE: certificate.caFile,
  };
  const replicas = [];
  for (const name of ["a", "b", "c"]) replicas.push(await replica(t, name, await stablePort(), file, env));
  await Promise.all(replicas.map((it) => it.start()));
  await startNginx(
    t,
    port,
    replicas.map((it) => it.port),
    certificate,
  );

  return {
    ...certificate,
    publicUrl,
    config,
    file,
    env,
    store,
    replicas,
    seeStore: (value) => Promise.all(replicas.map((it) => it.seesStore(value))),
    /** A gate at which servers/controllable.mjs holds a call. */
    gate() {
      const gate = join(folder, randomUUID());
      const reached = (state) => () =>
        eventually(() => assert.ok(existsSync(`${gate}.${state}`), `not ${state}`));
      return {
        gate,
        held: reached("held"),
        cancelled: reached("cancelled"),
        open: () => writeFile(gate, ""),
      };
    },
  };
}
