import { join } from "node:path";
import { trustedCertificate } from "./certificates.mjs";
import { startForwarder } from "./forwarder.mjs";
import { startGateway } from "./gateway.mjs";
import { temporaryFolder } from "./lifetime.mjs";
import { issuer } from "./peers.mjs";
import { startServer } from "./server.mjs";

/** Runs an issuer with accounts for `people`, and a gateway that takes its tokens, both over HTTPS. */
export async function startProtectedGateway(t, people, config) {
  const { caFile, certFile, keyFile } = await trustedCertificate(t);
  const forwarder = await startForwarder(t);
  const publicUrl = `https://127.0.0.1:${forwarder.port}`;
  const pageClient = { client_id: "account-page", client_secret: "secret-0123456789" };
  const clients = [{ ...pageClient, redirect_uris: [`${publicUrl}/account/signed-in`] }];
  const issuerUrl = await startServer(t, "issuer", issuer({ certFile, keyFile, people, clients }));
  const journal = join(await temporaryFolder(t), "calls.jsonl");

  const protection = {
    public_url: publicUrl,
    tls: { cert_file: certFile, key_file: keyFile },
    oauth: { issuer: issuerUrl, scopes: ["mcp"], sign_in: pageClient },
    log_file: journal,
  };
  const url = await startGateway(t, { ...protection, ...config }, { SSL_CERT_FILE: caFile });
  forwarder.forwardTo(new URL(url).port);
  return { publicUrl, issuerUrl, journal, certFile };
}
