import { issuer, protectedServer } from "./peers.mjs";
import { startServer } from "./server.mjs";

/** Runs an issuer at which anyone can sign in, and a server that takes its tokens. Returns the URL of each. */
export async function startServerAndIssuer(t, { caFile, certFile, keyFile }) {
  const issuerUrl = await startServer(t, "issuer", issuer({ certFile, keyFile, people: {} }));
  const server = protectedServer({ certFile, keyFile, issuer: issuerUrl });
  const url = await startServer(t, "protected", { ...server, env: { NODE_EXTRA_CA_CERTS: caFile } });
  return { url, issuerUrl };
}

/** The same, for a test that needs only the server's URL. */
export const startProtectedServer = async (t, certificate) =>
  (await startServerAndIssuer(t, certificate)).url;
