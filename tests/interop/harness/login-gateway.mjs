// A gateway that is its own authorization server, over HTTPS, with a browser for the people who sign in to it.

import { join } from "node:path";
import { startBrowser } from "./browser.mjs";
import { startHosts } from "./browser-sign-in.mjs";
import { trustedCertificate } from "./certificates.mjs";
import { startForwarder } from "./forwarder.mjs";
import { gatewayStarter } from "./gateway.mjs";
import { temporaryFolder } from "./lifetime.mjs";
import { ada } from "./password.mjs";
import { everything, issuer } from "./peers.mjs";
import { startServer } from "./server.mjs";

const people = {
  grace: { email: "grace@example.com", email_verified: true, groups: ["staff"] },
  mallory: { email: "mallory@example.com", email_verified: false, groups: ["staff"] },
};

/** Runs a provider that knows `people`, and returns the `login.oidc` of a gateway at `publicUrl`. */
export async function startProvider(t, certificate, publicUrl) {
  // The secret has characters that Basic authentication has to escape.
  const client = { client_id: "gateway", client_secret: "a secret: 100% +/=" };
  const clients = [{ ...client, redirect_uris: [`${publicUrl}/oauth/callback`] }];
  const url = await startServer(t, "issuer", issuer({ ...certificate, people, clients }));
  return { issuer: url, ...client, allow: { domains: ["example.com"] } };
}

/**
 * The user `ada` has a password, and the provider knows `people`. All of them are staff, who may use the
 * echo tool alone. `restart(signal)` stops the gateway, starts it again, and returns how it had ended.
 * `host` is what `startHosts` returns.
 */
export async function startLoginGateway(t, prefix = "") {
  const certificate = await trustedCertificate(t);
  const forwarder = await startForwarder(t);
  const publicUrl = `https://127.0.0.1:${forwarder.port}${prefix}`;
  const journal = join(await temporaryFolder(t), "calls.jsonl");

  const config = {
    public_url: publicUrl,
    tls: { cert_file: certificate.certFile, key_file: certificate.keyFile },
    login: {
      users: [{ ...ada(), claims: { groups: ["staff"] } }],
      oidc: await startProvider(t, certificate, publicUrl),
      trusted_client_hosts: ["127.0.0.1"],
    },
    clients: [{ name: "staff", claims: { groups: "staff" }, allow: ["everything/echo"] }],
    upstreams: [{ name: "everything", ...everything() }],
    log_file: journal,
  };
  const start = await gatewayStarter(t, config, { SSL_CERT_FILE: certificate.caFile });
  let gateway;
  async function restart(signal) {
    const ending = await gateway?.stop(signal);
    gateway = await start();
    forwarder.forwardTo(new URL(gateway.address).port);
    return ending;
  }
  await restart();

  const host = await startHosts(t, await startBrowser(t, certificate), certificate.caFile);
  return { ...certificate, publicUrl, journal, restart, host };
}
