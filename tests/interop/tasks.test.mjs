// A tool that runs only as a task, called by the official clients of both eras.

import assert from "node:assert/strict";
import { test } from "node:test";
import { sdks } from "./clients/index.mjs";
import { startGateway } from "./harness/gateway.mjs";
import { everything } from "./harness/peers.mjs";

test("simulate-research-query asks its question and gives its report", { concurrency: true }, async (t) => {
  const elicited = { action: "accept", content: { interpretation: "snake" } };
  const research = async (sdk, t) => {
    const url = await startGateway(t, { upstreams: [{ name: "everything", ...everything() }] });
    const client = await sdk.connect(t, { url }, { elicited });
    await client.listTools();
    const query = { topic: "python", ambiguous: true };
    const { content } = await client.callTool({
      name: "everything__simulate-research-query",
      arguments: query,
    });
    assert.match(content[0].text, /Research Report: python \(snake\)/);
    assert.equal(client.received("elicitation/create").length, 1);
  };
  await Promise.all(Object.values(sdks).map((sdk) => t.test(sdk.name, (t) => research(sdk, t))));
});
