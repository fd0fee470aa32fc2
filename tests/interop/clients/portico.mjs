// Portico's commands as the client that the conformance suite runs. Its last argument is the server's URL.
// It calls a tool, and signs in whenever the error says to.

import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { commandsFor } from "../harness/commands.mjs";

const MAX_SIGN_INS = 3;

const { client_id, client_secret } = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const oauth = {
  grant: process.env.MCP_CONFORMANCE_SCENARIO.includes("client-credentials")
    ? "client_credentials"
    : "authorization_code",
  client_metadata_url: "https://conformance-test.local/client-metadata.json",
  client_id,
  client_secret,
};
const folder = await mkdtemp(join(tmpdir(), "portico-interop-"));
const portico = await commandsFor(folder, {
  upstreams: [{ name: "up", url: process.argv.at(-1), oauth }],
});

async function consent(page) {
  const response = await fetch(page, { redirect: "manual" });
  return new URL(response.headers.get("location")).searchParams;
}

let outcome = await portico.run("call", "up__test-tool");
for (let count = 0; count < MAX_SIGN_INS && outcome.stderr.includes("run `portico login up`"); count++) {
  outcome = await portico.login("up", consent);
  if (outcome.status !== 0) break;
  outcome = await portico.run("call", "up__test-tool");
}
await rm(folder, { recursive: true });
console.error(outcome.stderr);
process.exitCode = outcome.status;
