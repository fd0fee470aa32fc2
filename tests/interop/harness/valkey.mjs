import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { promisify } from "node:util";
import { defer, temporaryFolder } from "./lifetime.mjs";
import { replicaTool } from "./peers.mjs";
import { stablePort } from "./ports.mjs";
import { runServer } from "./server.mjs";

export const STORE_PASSWORD = "a store's p@ss/word";

const manual = await readFile(new URL("../../../docs/replicas.md", import.meta.url), "utf8");
/** The rules that the manual gives the gateway's user. */
export const STORE_RIGHTS = /^valkey-cli ACL SETUSER portico on ">\$VALKEY_PASSWORD"([^`]+)```/m
  .exec(manual)[1]
  .match(/[^\s'\\]+/g);

/**
 * A Valkey that takes only TLS and a password, and keeps nothing over a restart unless it is told to SAVE.
 * It is not running until `start()`. It loads and saves `dump.rdb` in `folder`.
 * Its `url` is that of a user with exactly the manual's rights.
 */
export async function valkey(t, { caFile, certFile, keyFile }, { folder, env } = {}) {
  const port = String(await stablePort());
  const args = [
    // Valkey logs to standard output.
    ...["-c", 'exec "$0" "$@" >&2', replicaTool("valkey-server")],
    ...["--bind", "127.0.0.1", "--port", "0", "--tls-port", port, "--tls-auth-clients", "no"],
    ...["--tls-cert-file", certFile, "--tls-key-file", keyFile, "--requirepass", STORE_PASSWORD],
    ...["--user", "portico", "on", `>${STORE_PASSWORD}`, ...STORE_RIGHTS],
    ...["--save", "", "--dir", folder ?? (await temporaryFolder(t))],
  ];
  let server;

  async function command(...words) {
    const options = ["-h", "127.0.0.1", "-p", port, "--tls", "--cacert", caFile, "--raw"];
    const env = { REDISCLI_AUTH: STORE_PASSWORD };
    return (
      await promisify(execFile)(replicaTool("valkey-cli"), [...options, ...words], { env })
    ).stdout.trim();
  }

  return {
    url: `rediss://portico:${encodeURIComponent(STORE_PASSWORD)}@127.0.0.1:${port}`,
    command,
    async start() {
      const started = await runServer(
        t,
        "valkey",
        { command: "sh", args, env },
        /(Ready to accept connections)/,
      );
      defer(t, () => started.signal("SIGCONT"));
      server = started;
    },
    stop: () => server.stop("SIGKILL"),
    freeze: () => server.signal("SIGSTOP"),
    thaw: () => server.signal("SIGCONT"),
    /** How many commands Valkey has run, apart from this harness's own and the replicas' heartbeats. */
    async commandCount() {
      const counts = [...(await command("INFO", "commandstats")).matchAll(/^cmdstat_([^:]+):calls=(\d+)/gm)];
      return counts
        .filter(([, name]) => !["auth", "info", "ping", "setex"].includes(name))
        .reduce((sum, [, , calls]) => sum + Number(calls), 0);
    },
  };
}
