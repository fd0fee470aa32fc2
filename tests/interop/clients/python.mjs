// Drives python_client.py, which describes the lines that pass between the two.

import { spawn } from "node:child_process";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { python } from "../harness/peers.mjs";
import { transcribe } from "../harness/transcript.mjs";
import { requestMethods } from "./typescript.mjs";

export async function connectPython(endpoint, { record, ...settings }) {
  const script = join(import.meta.dirname, "python_client.py");
  const child = spawn(python, [script, JSON.stringify({ endpoint, ...settings })], {
    env: { PATH: process.env.PATH, SSL_CERT_FILE: endpoint.oauth?.caFile },
  });
  transcribe("python client", child.stderr);
  const ended = new Promise((resolve) => child.once("close", resolve));

  const waiting = [];
  function abandon(error) {
    waiting.shift()?.({ error: { message: error.message } });
    child.kill();
  }
  createInterface({ input: child.stdout }).on("line", (line) => {
    const message = JSON.parse(line);
    if (message.received) record(message.received);
    else if (message.browse) endpoint.oauth.browse(message.browse).catch(abandon);
    else waiting.shift()(message);
  });

  async function send(command, params) {
    child.stdin.write(`${JSON.stringify({ command, params })}\n`);
    const { result, error } = await Promise.race([
      new Promise((resolve) => waiting.push(resolve)),
      ended.then((status) => ({ error: { message: `the Python client ended with status ${status}` } })),
    ]);
    if (error) throw Object.assign(new Error(error.message), error);
    return result;
  }

  const commands = [...requestMethods, "subscribe", "enableLogs", "setRoots", "tokens", "invalidateToken"];
  return {
    ...Object.fromEntries(commands.map((command) => [command, (params) => send(command, params)])),
    revision: await send("revision"),
    async close() {
      child.stdin.end();
      const status = await ended;
      if (status !== 0) throw new Error(`the Python client ended with status ${status}`);
    },
  };
}
