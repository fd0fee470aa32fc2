// The official SDK clients behind one interface, so that each behaviour is written once.
//
// A client has the request methods of the TypeScript SDK (`listTools`, `callTool` and so on), and:
//
//   revision            what it negotiated
//   received(method)    the params of each notification or question of that method so far
//   subscribe(uri)      asks for updates to a resource and to the resource list, as its era does
//   enableLogs()        asks for log messages of every level, as its era does
//   setRoots(roots)     changes its roots and says so (legacy era only). TypeScript v1 takes a promise too
//
// For the TypeScript SDK, an endpoint may have `headers`, or an `authProvider` from oauth-provider.mjs. With
// that, its first try must be refused, and it signs in and connects again.
//
// `signIn` connects any of them to a URL that needs OAuth. That client also has:
//
//   tokens()            the `access_token` and `refresh_token` that it holds
//   invalidateToken()        makes its access token one that is refused, as an expired one is

import { defer } from "../harness/lifetime.mjs";
import { hostProvider } from "./oauth-provider.mjs";
import { connectPython } from "./python.mjs";
import { connectTypeScriptV1 } from "./typescript-v1.mjs";
import { connectTypeScriptV2 } from "./typescript-v2.mjs";

export const LEGACY = "2025-11-25";
export const MODERN = "2026-07-28";

/** What every client says when it is asked. */
export const answers = {
  "elicitation/create": { action: "accept", content: { name: "Ada" } },
  "sampling/createMessage": { role: "assistant", model: "stub", content: { type: "text", text: "Paris" } },
};

async function signInTypeScript(t, url, host) {
  const authProvider = hostProvider(host);
  return {
    ...(await this.connect(t, { url, authProvider })),
    tokens: () => ({ ...authProvider.saved.tokens }),
    invalidateToken() {
      authProvider.saved.tokens.access_token = "spoilt";
    },
  };
}

/** Signs a Python client in. That client listens for the callback itself. */
function signInPython(t, url, { browse, clientMetadataUrl, caFile }) {
  return this.connect(t, { url, oauth: { browse, clientMetadataUrl, caFile } });
}

function sdk(name, revision, open) {
  return {
    name: `${name} at ${revision}`,
    revision,
    signIn: open === connectPython ? signInPython : signInTypeScript,
    /**
     * Connects to an `mcpServers` entry until the test ends. It declares roots only if it has some. `elicited` is what
     * its person says, in place of the usual answer.
     */
    async connect(t, endpoint, { roots, elicited } = {}) {
      const messages = [];
      const client = await open(endpoint, {
        negotiate: revision === MODERN,
        answers: { ...answers, ...(elicited && { "elicitation/create": elicited }) },
        roots,
        record: ({ method, params }) => messages.push({ method, params }),
      });
      defer(t, client.close);
      const received = (method) => messages.filter((it) => it.method === method).map((it) => it.params);
      return { ...client, received };
    },
  };
}

export const sdks = {
  typeScriptV1: sdk("TypeScript SDK v1", LEGACY, connectTypeScriptV1),
  typeScriptV2Legacy: sdk("TypeScript SDK v2", LEGACY, connectTypeScriptV2),
  typeScriptV2Modern: sdk("TypeScript SDK v2", MODERN, connectTypeScriptV2),
  pythonLegacy: sdk("Python SDK", LEGACY, connectPython),
  pythonModern: sdk("Python SDK", MODERN, connectPython),
};
