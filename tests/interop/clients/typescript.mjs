// What the two versions of the TypeScript SDK have in common.

import { transcribe } from "../harness/transcript.mjs";

export const clientInfo = { name: "portico-interop", version: "1" };

export const requestMethods = [
  "listTools",
  "callTool",
  "listPrompts",
  "getPrompt",
  "listResources",
  "listResourceTemplates",
  "readResource",
  "complete",
];

export function capabilities(roots) {
  return { elicitation: { form: {}, url: {} }, sampling: {}, ...(roots && { roots: { listChanged: true } }) };
}

export function openTransport(endpoint, { Http, Sse, Stdio }) {
  const { type, url, headers, authProvider } = endpoint;
  if (url) return new (type === "sse" ? Sse : Http)(new URL(url), { authProvider, requestInit: { headers } });
  const transport = new Stdio({ ...endpoint, stderr: "pipe" });
  transcribe("stdio", transport.stderr);
  return transport;
}

export function recordNotifications(client, record) {
  // The SDK's own handler drops progress that it reads in the same chunk as the result.
  client.removeNotificationHandler("notifications/progress");
  client.fallbackNotificationHandler = async (notification) => record(notification);
}
