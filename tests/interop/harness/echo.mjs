import assert from "node:assert/strict";

/** Calls the echo tool of the reference server, which has this name at the gateway. */
export async function assertEchoes(client, name = "everything__echo") {
  const { content } = await client.callTool({ name, arguments: { message: "hello" } });
  assert.equal(content[0].text, "Echo: hello");
}
