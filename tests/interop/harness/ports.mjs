import { randomInt } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { defer } from "./lifetime.mjs";

const given = new Set();

/** Runs an HTTP `server` on a free loopback port until the test ends, and returns the port. */
export async function listen(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  defer(t, () => server.close().closeAllConnections());
  return server.address().port;
}

/**
 * A free loopback port, for a server that cannot pick its own or has to come back on the same one. It is
 * below those that the system hands out, so nothing that asks for port 0 takes it meanwhile.
 */
export async function stablePort() {
  for (;;) {
    const port = randomInt(10_000, 32_000);
    if (given.has(port)) continue;
    const probe = createServer().listen(port, "127.0.0.1");
    try {
      await once(probe, "listening");
    } catch (error) {
      if (error.code === "EADDRINUSE") continue;
      throw error;
    }
    await once(probe.close(), "close");
    given.add(port);
    return port;
  }
}
