import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";

/** Serves a handler of the TypeScript SDK's version 2 on a free loopback port, and says which. */
export function serveHttp(handler) {
  async function answer(incoming, outgoing) {
    const { method, headers, url } = incoming;
    const body = method === "POST" ? await buffer(incoming) : undefined;
    const response = await handler.fetch(
      new Request(`http://${headers.host}${url}`, { method, headers, body }),
    );
    outgoing.writeHead(response.status, Object.fromEntries(response.headers));
    await pipeline(response.body ?? [], outgoing);
  }
  // A gateway that is killed leaves requests half sent and responses half read.
  const listener = createServer((incoming, outgoing) =>
    answer(incoming, outgoing).catch(() => outgoing.destroy()),
  );
  listener.listen(0, "127.0.0.1", () =>
    console.error(`listening on http://127.0.0.1:${listener.address().port}/mcp`),
  );
}
