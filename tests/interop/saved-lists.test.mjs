// Saved lists in Valkey. tests/gateway has them in SQLite.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { sdks } from "./clients/index.mjs";
import { trustedCertificate } from "./harness/certificates.mjs";
import { gatewayStarter } from "./harness/gateway.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { everything } from "./harness/peers.mjs";
import { replicaVariables } from "./harness/stored-state.mjs";
import { valkey } from "./harness/valkey.mjs";

test("a new replica lists a sleeping server from the store, and starts it only for a call", async (t) => {
  const certificate = await trustedCertificate(t);
  const store = await valkey(t, certificate);
  await store.start();
  const cwd = await temporaryFolder(t);
  const starts = async () => (await readFile(join(cwd, "starts"), "utf8")).length;
  const { command, args } = everything();
  const counted = { command: "sh", args: ["-c", 'echo >> starts; exec "$@"', "sh", command, ...args], cwd };
  const config = { upstreams: [{ name: "everything", ...counted, idle_timeout: "1h" }] };

  /** Each replica has a `state_dir` of its own. */
  async function replica() {
    const env = { ...replicaVariables(store.url), SSL_CERT_FILE: certificate.caFile };
    const gateway = await (await gatewayStarter(t, config, env))();
    return { gateway, client: await sdks.typeScriptV2Modern.connect(t, { url: gateway.address }) };
  }

  const first = await replica();
  const { tools } = await first.client.listTools();
  assert.ok(tools.length > 0);
  await first.gateway.stop("SIGTERM");

  const { client } = await replica();
  assert.deepEqual((await client.listTools()).tools, tools);
  assert.equal(await starts(), 1);
  const { content } = await client.callTool({ name: "everything__echo", arguments: { message: "hello" } });
  assert.equal(content[0].text, "Echo: hello");
  assert.equal(await starts(), 2);
});
