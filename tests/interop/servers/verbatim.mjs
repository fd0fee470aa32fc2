// A legacy server on stdio whose one tool returns the very bytes of its request, which no SDK would leave alone.

import { createInterface } from "node:readline";

const results = {
  initialize: () => `{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}`,
  "tools/list": () => `{"tools":[{"name":"quote","inputSchema":{"type":"object"}}]}`,
  "tools/call": (line) => `{"content":[],"structuredContent":${line}}`,
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method } = JSON.parse(line);
  if (id === undefined) continue;
  const outcome = results[method]
    ? `"result":${results[method](line)}`
    : `"error":{"code":-32601,"message":"Unknown"}`;
  console.log(`{"jsonrpc":"2.0","id":${JSON.stringify(id)},${outcome}}`);
}
