import { issuer, protectedServer } from "./peers.mjs";
import { startServer } from "./server.mjs";

/** Runs an issuer that knows `ada`, and a server that takes its tokens. Returns the server's URL. */
export async function startProtectedServer(t, { caFile, certFile, keyFile }) {
  const issuerUrl = await startServer(t, "issuer", issuer({ certFile, keyFile, people: { ada: {} } }));
  const server = protectedServer({ certFile, keyFile, issuer: issuerUrl });
  return startServer(t, "protected", { ...server, env: { NODE_EXTRA_CA_CERTS: caFile } });
}
