import assert from "node:assert/strict";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport as Sse } from "@modelcontextprotocol/sdk/client/sse.js";
import { StdioClientTransport as Stdio } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as Http } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import {
  CreateMessageRequestSchema,
  ElicitRequestSchema,
  ListRootsRequestSchema,
} from "@modelcontextprotocol/sdk/types.js";
import {
  capabilities,
  clientInfo,
  openTransport,
  recordNotifications,
  requestMethods,
} from "./typescript.mjs";

export async function connectTypeScriptV1(endpoint, { answers, roots, record }) {
  const client = new Client(clientInfo, { capabilities: capabilities(roots) });
  recordNotifications(client, record);
  for (const schema of [ElicitRequestSchema, CreateMessageRequestSchema]) {
    client.setRequestHandler(schema, (question) => {
      record(question);
      return answers[question.method];
    });
  }
  if (roots) client.setRequestHandler(ListRootsRequestSchema, async () => ({ roots: await roots }));

  if (endpoint.authProvider) {
    const refused = openTransport(endpoint, { Http, Sse });
    await assert.rejects(client.connect(refused), UnauthorizedError);
    await refused.finishAuth(endpoint.authProvider.saved.callback.get("code"));
  }

  // This version tells the negotiated revision to its transport and to no one else.
  let revision;
  const transport = openTransport(endpoint, { Http, Sse, Stdio });
  const tellTransport = transport.setProtocolVersion?.bind(transport);
  transport.setProtocolVersion = (negotiated) => {
    revision = negotiated;
    tellTransport?.(negotiated);
  };
  await client.connect(transport);

  return {
    ...Object.fromEntries(requestMethods.map((method) => [method, (params) => client[method](params)])),
    revision,
    subscribe: (uri) => client.subscribeResource({ uri }),
    enableLogs: () => client.setLoggingLevel("debug"),
    setRoots(changed) {
      roots = changed;
      return client.sendRootsListChanged();
    },
    close: () => client.close(),
  };
}
