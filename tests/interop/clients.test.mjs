// Every SDK client uses the reference servers over every transport, from an ordinary `mcpServers` file.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { usesEverything } from "./behaviours/everything.mjs";
import { sdks } from "./clients/index.mjs";
import { gatewayEndpoint, transports } from "./harness/gateway.mjs";
import { temporaryFolder } from "./harness/lifetime.mjs";
import { everything, filesystem, time } from "./harness/peers.mjs";

for (const sdk of Object.values(sdks)) {
  for (const [type, transport] of Object.entries(transports)) {
    test(`${sdk.name} over ${transport}`, async (t) => {
      const folder = await temporaryFolder(t);
      const mcpServers = { everything: everything(), files: filesystem(folder), time: time() };
      const client = await sdk.connect(t, await gatewayEndpoint(t, { mcpServers }, type));

      await t.test("negotiates that revision", () => assert.equal(client.revision, sdk.revision));

      await t.test("writes a file and reads it back", async () => {
        const path = join(folder, "notes.txt");
        // Long enough to be split across reads, some of them inside a character.
        const content = "zürich ☃\n".repeat(20_000);
        await client.callTool({ name: "files__write_file", arguments: { path, content } });
        assert.equal(await readFile(path, "utf8"), content);
        const read = await client.callTool({ name: "files__read_text_file", arguments: { path } });
        assert.deepEqual(read.structuredContent, { content });
      });

      await t.test("converts a time", async () => {
        const { content } = await client.callTool({
          name: "time__convert_time",
          arguments: { source_timezone: "UTC", time: "12:00", target_timezone: "Asia/Tokyo" },
        });
        assert.match(JSON.parse(content[0].text).target.datetime, /T21:00:00\+09:00$/);
      });

      await usesEverything(t, client);

      await t.test("lists the tools of every server, in the order of the file", async () => {
        const prefixes = (await client.listTools()).tools.map(({ name }) => name.split("__")[0]);
        assert.deepEqual([...new Set(prefixes)], Object.keys(mcpServers));
      });
    });
  }
}
