import { createServer } from "node:http";
import { Readable } from "node:stream";

/** Serves a handler of the TypeScript SDK's version 2 on a free loopback port, and says which. */
export function serveHttp(handler) {
  const listener = createServer(async (incoming, outgoing) => {
    const { method, headers, url } = incoming;
    const body = method === "POST" ? Readable.toWeb(incoming) : undefined;
    const response = await handler.fetch(
      new Request(`http://${headers.host}${url}`, { method, headers, body, duplex: "half" }),
    );
    outgoing.writeHead(response.status, Object.fromEntries(response.headers));
    Readable.from(response.body ?? []).pipe(outgoing);
  });
  listener.listen(0, "127.0.0.1", () =>
    console.error(`listening on http://127.0.0.1:${listener.address().port}/mcp`),
  );
}
