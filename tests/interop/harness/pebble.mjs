// Pebble, the ACME authority that Let's Encrypt makes for tests, with a DNS server for which every name is loopback.

import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { get } from "node:https";
import { connect } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { eventually } from "./eventually.mjs";
import { temporaryFolder } from "./lifetime.mjs";
import { stablePort } from "./ports.mjs";
import { runServer } from "./server.mjs";

const programs = join(import.meta.dirname, "../../../target/interop/pebble/usr/bin");
const address = async () => `127.0.0.1:${await stablePort()}`;

async function startDns(t) {
  const dns = await address();
  const args = [
    ...["-c", 'exec "$0" "$@" >&2', join(programs, "pebble-challtestsrv")],
    ...["-dns01", dns, "-management", await address(), "-defaultIPv4", "127.0.0.1", "-defaultIPv6", ""],
    ...["-http01", "", "-https01", "", "-tlsalpn01", ""],
  ];
  await runServer(t, "dns", { command: "sh", args }, /(Starting management server)/);
  await eventually(async () => {
    const socket = connect(Number(dns.split(":")[1]), "127.0.0.1");
    await once(socket, "connect");
    socket.destroy();
  });
  return dns;
}

/**
 * An authority that serves with `certificate`, and checks names at `tlsPort` in place of 443. It is not running until
 * `start(lifetime)`, which takes the seconds that its certificates last. Each start forgets all accounts, and has a new root.
 */
export async function pebble(t, { caFile, certFile, keyFile }, tlsPort) {
  const folder = await temporaryFolder(t);
  const [configFile, logFile] = [join(folder, "pebble.json"), join(folder, "log")];
  const [listenAddress, managementListenAddress] = [await address(), await address()];
  const dns = await startDns(t);
  const ca = await readFile(caFile);
  const read = async (url) => text((await once(get(url, { ca }), "response"))[0]);
  const logged = async (pattern) => (await readFile(logFile, "utf8")).match(pattern)?.length ?? 0;
  let server;

  return {
    directory: `https://${listenAddress}/dir`,
    async start(certificateValidityPeriod = 90 * 86_400) {
      const listeners = {
        listenAddress,
        managementListenAddress,
        certificate: certFile,
        privateKey: keyFile,
      };
      await writeFile(
        configFile,
        JSON.stringify({ pebble: { ...listeners, tlsPort, certificateValidityPeriod } }),
      );
      const args = [
        ...["-c", 'echo started >&2; exec "$0" "$@" >"$LOG"', join(programs, "pebble")],
        ...["-config", configFile, "-dnsserver", dns, "-strict"],
      ];
      // Pebble would otherwise sleep, refuse nonces and skip challenges, all at random.
      const env = {
        LOG: logFile,
        PEBBLE_VA_NOSLEEP: "1",
        PEBBLE_WFE_NONCEREJECT: "0",
        PEBBLE_AUTHZREUSE: "0",
      };
      server = await runServer(t, "pebble", { command: "sh", args, env }, /(started)/);
      await eventually(() => Promise.all([read(this.directory), this.root()]));
    },
    stop: () => server.stop("SIGKILL"),
    /** The PEM certificate that its certificates lead to. */
    root: () => read(`https://${managementListenAddress}/roots/0`),
    /** How many accounts and orders it has been asked for since its start. */
    requests: async () => ({
      accounts: await logged(/POST \/sign-me-up/g),
      orders: await logged(/POST \/order-plz/g),
    }),
  };
}
