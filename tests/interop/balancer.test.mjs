// An upstream behind a real nginx.

import assert from "node:assert/strict";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { trustedCertificate } from "./harness/certificates.mjs";
import { startGateway } from "./harness/gateway.mjs";
import { runNginx } from "./harness/nginx.mjs";
import { listen, stablePort } from "./harness/ports.mjs";

/** A server whose one tool has no hints, so that it must not run twice. It adds each call's number to `ran`. */
function countingServer(ran) {
  const results = {
    initialize: { protocolVersion: "2025-06-18", capabilities: { tools: {} } },
    "tools/list": { tools: [{ name: "run", inputSchema: { type: "object" } }] },
    "tools/call": { content: [] },
  };
  return createServer(async (request, response) => {
    if (request.method !== "POST") return response.writeHead(405).end();
    const { id, method, params } = await json(request);
    if (id === undefined) return response.writeHead(202).end();
    if (method === "tools/call") ran.push(params.arguments.number);
    const outcome = results[method]
      ? { result: results[method] }
      : { error: { code: -32601, message: "Unknown" } };
    response.writeHead(200, { "content-type": "application/json" });
    response.end(JSON.stringify({ jsonrpc: "2.0", id, ...outcome }));
  });
}

test("calls that wait for a stream when nginx retires its HTTP/2 connection each run once", async (t) => {
  const { caFile, certFile, keyFile } = await trustedCertificate(t);
  const ran = [];
  const target = await listen(t, countingServer(ran));
  const port = await stablePort();
  await runNginx(
    t,
    `server {
      listen 127.0.0.1:${port} ssl; ssl_certificate ${certFile}; ssl_certificate_key ${keyFile};
      http2 on; http2_max_concurrent_streams 2; keepalive_requests 8;
      location / { proxy_pass http://127.0.0.1:${target}; }
    }`,
  );
  const config = { upstreams: [{ name: "up", url: `https://127.0.0.1:${port}/mcp` }] };
  const url = await startGateway(t, config, { SSL_CERT_FILE: caFile });

  async function call(number) {
    const params = { name: "up__run", arguments: { number } };
    const body = JSON.stringify({ jsonrpc: "2.0", id: number, method: "tools/call", params });
    const response = await fetch(url, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body,
    });
    assert.equal((await response.json()).error, undefined);
  }
  const numbers = [...Array(200).keys()];
  for (let start = 0; start < numbers.length; start += 10) {
    await Promise.all(numbers.slice(start, start + 10).map(call));
  }
  assert.deepEqual(
    ran.sort((a, b) => a - b),
    numbers,
  );
});
