// Keeps a stream of the gateway's events open while the page is in view. An EventSource alone gives up for
// good at the first refusal, such as a proxy's while the gateway restarts.

import { base } from "./api.js";

const RETRY_DELAY_MS = 3000;

/**
 * Nothing happens until `start` is called, which also replaces a connection that is open.
 * @template Message
 * @param {() => string | undefined} path relative to the UI's base, or undefined to pause
 * @param {(message: Message) => void} show
 * @param {(state: "open" | "paused" | "lost") => void} report
 */
export function eventStream(path, show, report) {
  /** @type {EventSource | undefined} */
  let source;
  let retry = 0;

  function stop() {
    source?.close();
    clearTimeout(retry);
  }

  function start() {
    stop();
    const wanted = path();
    // A browser has only six connections to a host, which tabs in the background must not use up.
    if (!wanted || document.hidden) return report("paused");
    source = new EventSource(base + wanted);
    source.addEventListener("open", () => report("open"));
    source.addEventListener("message", ({ data }) => show(JSON.parse(data)));
    source.addEventListener("error", recover);
  }

  async function recover() {
    stop();
    report("lost");
    retry = setTimeout(start, RETRY_DELAY_MS);
    // An EventSource does not tell why it was refused.
    const answer = await fetch(location.href, { method: "HEAD" }).catch(() => undefined);
    if (answer?.status === 401) location.reload();
  }

  document.addEventListener("visibilitychange", start);
  return { start, stop };
}
