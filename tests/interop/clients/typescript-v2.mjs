import assert from "node:assert/strict";
import {
  Client,
  StreamableHTTPClientTransport as Http,
  LOG_LEVEL_META_KEY,
  SSEClientTransport as Sse,
  UnauthorizedError,
} from "@modelcontextprotocol/client";
import { StdioClientTransport as Stdio } from "@modelcontextprotocol/client/stdio";
import {
  capabilities,
  clientInfo,
  openTransport,
  recordNotifications,
  requestMethods,
} from "./typescript.mjs";

export async function connectTypeScriptV2(endpoint, { negotiate, answers, roots, record }) {
  const client = new Client(clientInfo, {
    capabilities: capabilities(roots),
    versionNegotiation: { mode: negotiate ? "auto" : "legacy" },
  });
  recordNotifications(client, record);
  for (const [method, answer] of Object.entries(answers)) {
    client.setRequestHandler(method, (question) => {
      record(question);
      return answer;
    });
  }
  if (roots) client.setRequestHandler("roots/list", () => ({ roots }));

  if (endpoint.authProvider) {
    const refused = openTransport(endpoint, { Http, Sse });
    await assert.rejects(client.connect(refused), UnauthorizedError);
    await refused.finishAuth(endpoint.authProvider.saved.callback);
  }
  await client.connect(openTransport(endpoint, { Http, Sse, Stdio }));

  const modern = client.getProtocolEra() === "modern";
  let logLevel;
  const stamp = (params) => (logLevel ? { ...params, _meta: { ...params?._meta, ...logLevel } } : params);

  return {
    ...Object.fromEntries(
      requestMethods.map((method) => [method, (params) => client[method](stamp(params))]),
    ),
    revision: client.getNegotiatedProtocolVersion(),
    subscribe: (uri) =>
      modern
        ? client.listen({ resourceSubscriptions: [uri], resourcesListChanged: true })
        : client.subscribeResource({ uri }),
    async enableLogs() {
      if (modern) logLevel = { [LOG_LEVEL_META_KEY]: "debug" };
      else await client.setLoggingLevel("debug");
    },
    setRoots(changed) {
      roots = changed;
      return client.sendRootsListChanged();
    },
    close: () => client.close(),
  };
}
