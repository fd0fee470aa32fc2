// Skills between the official client and server, which check each file against its digest.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { SkillsClient } from "@modelcontextprotocol/client/ext/skills";
import { clientInfo } from "./clients/typescript.mjs";
import { assertPassed, runSuite } from "./harness/conformance.mjs";
import { startGateway } from "./harness/gateway.mjs";
import { defer } from "./harness/lifetime.mjs";
import { everything, jobs } from "./harness/peers.mjs";
import { startServer } from "./harness/server.mjs";

const startUpstream = async (t, name) => ({ name, url: await startServer(t, name, jobs(name)) });

test("the client verifies every file of two servers that chose the same URIs", async (t) => {
  const upstreams = [
    { name: "everything", ...everything() },
    await startUpstream(t, "one"),
    await startUpstream(t, "two"),
  ];
  const url = await startGateway(t, { upstreams });
  for (const mode of ["auto", "legacy"]) {
    const client = new Client(clientInfo, { versionNegotiation: { mode } });
    await client.connect(new StreamableHTTPClientTransport(new URL(url)));
    defer(t, () => client.close());
    const host = new SkillsClient(client);
    const found = [];
    for (const skill of (await host.list()).skills.reverse()) {
      assert.deepEqual((await host.get(skill.uri)).skill, skill);
      for (const { uri } of skill.resources) assert.ok((await host.read(skill, uri)).verified);
      const { resources } = await host.readDirectory(skill.uri.replace("/SKILL.md", ""));
      assert.ok(resources.some(({ uri }) => uri === skill.uri));
      found.push(`${skill.frontmatter.name}: ${(await host.read(skill)).body.trim()}`);
    }
    assert.deepEqual(found.sort(), [
      "one-notes: From one.",
      "reports: From one.",
      "reports: From two.",
      "two-notes: From two.",
    ]);
  }
});

test("the conformance suite's skill scenarios end the same through the gateway", async (t) => {
  const upstream = await startUpstream(t, "works");
  const gateway = await startGateway(t, { upstreams: [upstream] });
  for (const scenario of ["enumeration", "manifest", "directory"].map((name) => `sep-2640-skills-${name}`)) {
    await t.test(scenario, async (t) => {
      const run = async (url) => (await runSuite(t, url, "2026-07-28", scenario)).checks.get(scenario);
      const [direct, relayed] = await Promise.all([upstream.url, gateway].map(run));
      assertPassed(relayed);
      const verdicts = (checks) => checks.map(({ id, status }) => `${id} ${status}`);
      assert.deepEqual(verdicts(relayed), verdicts(direct));
    });
  }
});
