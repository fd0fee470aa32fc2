// MCP with nothing but `fetch`, for a test that chooses which replica gets each message. A target is
// anything with a `url`. For a session it may also have an `endpoint` other than `/mcp`.

import assert from "node:assert/strict";
import { bearer } from "../harness/replicas.mjs";

const LEGACY = "2025-11-25";
const MODERN = "2026-07-28";
const capabilities = { elicitation: { form: {} }, roots: { listChanged: true } };
let lastId = 0;

export const request = (method, params, id = ++lastId) => ({ jsonrpc: "2.0", id, method, params });
export const notification = (method, params) => ({ jsonrpc: "2.0", method, params });
export const toolCall = (name, args, id) => request("tools/call", { name, arguments: args }, id);
const accepted = (name) => ({ action: "accept", content: { name } });
export const answer = ({ id }, name) => ({ jsonrpc: "2.0", id, result: accepted(name) });
export const greeting = (protocolVersion = LEGACY) =>
  request("initialize", { protocolVersion, capabilities, clientInfo: { name: "plain", version: "1" } });
export const textOf = (response) => response.result?.content[0].text ?? assert.fail(JSON.stringify(response));

/** The data of each event of a stream. */
async function* events(response) {
  let rest = "";
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    rest += text;
    if (!text.includes("\n")) continue;
    const lines = rest.split("\n");
    rest = lines.pop();
    yield* lines.filter((line) => line.startsWith("data: ")).map((line) => line.slice("data: ".length));
  }
}

/** The messages of a response: `next()` is one, or undefined at the end, and `all()` is the rest. */
export function messages(response) {
  const isStream = response.headers.get("content-type")?.startsWith("text/event-stream");
  const source = isStream ? events(response) : [response.text()].values();
  const data = async () => (await source.next()).value;
  const next = async () => JSON.parse((await data()) || "null") ?? undefined;
  async function all() {
    const rest = [];
    for (let message = await next(); message; message = await next()) rest.push(message);
    return rest;
  }
  return { status: response.status, data, next, all, last: async () => (await all()).at(-1) };
}

export function post(url, body, headers, signal) {
  const json = { "content-type": "application/json", accept: "application/json, text/event-stream" };
  return fetch(url, { method: "POST", headers: { ...json, ...headers }, body: JSON.stringify(body), signal });
}

/** Sends a request as a modern client, which declares `extensions`. */
export async function modernRequest(target, method, params, { token, signal, extensions } = {}) {
  const _meta = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": { ...capabilities, extensions },
    progressToken: "mine",
  };
  const mirrored = {
    "mcp-protocol-version": MODERN,
    "mcp-method": method,
    "mcp-name": params.name ?? params.taskId,
  };
  const message = request(method, { ...params, _meta });
  return messages(await post(`${target.url}/mcp`, message, { ...bearer(token), ...mirrored }, signal));
}

/** Calls a tool as a modern client. `more` has further parameters. */
export const modernCall = (target, name, args, more, options) =>
  modernRequest(target, "tools/call", { name, arguments: args, ...more }, options);

/** The response to such a call. */
export const call = async (target, name, args, more, options) =>
  (await modernCall(target, name, args, more, options)).last();

/** The parameters with which a modern client answers an `input_required`. */
export const answering = ({ result }, name) => ({
  requestState: result.requestState,
  inputResponses: { question: accepted(name) },
});

const endpointOf = ({ url, endpoint = "/mcp" }) => url + endpoint;

/** Opens a legacy session. Its streams are closed when the test ends. */
export async function openSession(t, target, revision = LEGACY, credential = bearer()) {
  const greeted = await post(endpointOf(target), greeting(revision), credential);
  await greeted.text();
  const headers = {
    ...credential,
    "mcp-session-id": greeted.headers.get("mcp-session-id"),
    "mcp-protocol-version": revision,
  };
  const send = async (target, message) => messages(await post(endpointOf(target), message, headers));
  return {
    send,
    ask: async (target, message) => (await send(target, message)).last(),
    listen: async (target) => messages(await fetch(endpointOf(target), { headers, signal: closing(t) })),
    end: async (target) => (await fetch(endpointOf(target), { method: "DELETE", headers })).status,
  };
}

function closing(t) {
  const controller = new AbortController();
  t.after(() => controller.abort());
  return controller.signal;
}
