// The SDKs reject a result with no `structuredContent` from a tool that listed an `outputSchema`.
// server-filesystem's read_text_file has one, and sends the file both as text and in that form.

import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { sdks } from "./clients/index.mjs";
import { gatewayEndpoint } from "./harness/gateway.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { filesystem } from "./harness/peers.mjs";

const LIMIT = 10_000;
const NOTICE = /\n\[truncated by portico: .* call gate_read_result with handle "(\w+)" and offset (\d+)\]$/;

// Numbered, so that a repeated page shows, and full of characters that are wide or that JSON escapes.
const original = Array.from({ length: 2_000 }, (_, line) => `${line}\t"zürich" \\ ☃ 🦀🦀🦀\n`).join("");

/** Splits a result as a model would: into its part of the text, and the arguments that fetch the next. */
function readPage(result) {
  assert.ok(!result.isError, JSON.stringify(result));
  // The Python SDK fills these two in when they were not sent.
  const size = Buffer.byteLength(JSON.stringify({ ...result, isError: undefined, resultType: undefined }));
  assert.ok(size <= LIMIT, `a result has ${size} bytes`);
  const text = result.content.map((block) => block.text).join("");
  const notice = NOTICE.exec(text);
  if (!notice) return { text };
  return { text: text.slice(0, notice.index), next: { handle: notice[1], offset: Number(notice[2]) } };
}

for (const sdk of Object.values(sdks)) {
  test(`${sdk.name} with max_result_bytes`, async (t) => {
    const folder = await temporaryFolder(t);
    const path = join(folder, "large.txt");
    await writeFile(path, original);
    const upstreams = [
      { name: "limited", ...filesystem(folder) },
      { name: "whole", ...filesystem(folder), max_result_bytes: 0 },
    ];
    const endpoint = await gatewayEndpoint(t, { max_result_bytes: LIMIT, upstreams }, "http");
    const client = await sdk.connect(t, endpoint);
    // A client checks results only against schemas that it has listed.
    const { tools } = await client.listTools();
    const schemaOf = (upstream) =>
      tools.find(({ name }) => name === `${upstream}__read_text_file`).outputSchema;
    const read = (upstream) => client.callTool({ name: `${upstream}__read_text_file`, arguments: { path } });

    await t.test("gets the schema and both copies from an upstream that is exempt", async () => {
      assert.ok(schemaOf("whole"));
      const { content, structuredContent } = await read("whole");
      assert.equal(content[0].text, original);
      assert.deepEqual(structuredContent, { content: original });
    });

    await t.test("accepts a cut result, which says how to get the rest", async () => {
      assert.equal(schemaOf("limited"), undefined);
      const result = await read("limited");
      assert.equal(result.structuredContent, undefined);
      assert.ok(result._meta["portico/truncated"]);
      assert.ok(readPage(result).next);
    });

    await t.test("pages through the rest to the exact original", async () => {
      let { text, next } = readPage(await read("limited"));
      while (next) {
        const page = readPage(await client.callTool({ name: "gate_read_result", arguments: next }));
        assert.notEqual(page.text, "");
        text += page.text;
        next = page.next;
        assert.ok(original.startsWith(text), `the text goes wrong before ${JSON.stringify(next)}`);
      }
      assert.equal(text, original);
    });
  });
}
