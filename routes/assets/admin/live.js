// Keeps the parts marked `data-live` as the gateway would render them now. A number there asks for a
// refresh every so many seconds.

import {
  NOT_ANSWERING,
  onLoginEnded,
  parse,
  ResponseError,
  reason,
  request,
  warnOfStaleness,
} from "./api.js";

/** A refresh needs a deadline, since later refreshes and changes wait for it. */
const REFRESH_TIMEOUT_MS = 30_000;

/** The browser and the scripts set these attributes, so a refresh must leave them. */
const BROWSER_ATTRIBUTES = ["open", "aria-busy", "aria-disabled"];

/** Answers may come out of order, and an older one must not undo a newer. */
let asked = 0;
let answered = 0;

export async function refresh() {
  const parts = document.querySelectorAll("[data-live][id]");
  if (parts.length === 0) return;
  const turn = ++asked;
  try {
    const html = await (
      await request(location.href, { signal: AbortSignal.timeout(REFRESH_TIMEOUT_MS) })
    ).text();
    if (turn < answered) return;
    answered = turn;
    const page = parse(html);
    for (const part of parts) {
      const fresh = page.getElementById(part.id);
      if (fresh) morph(part, fresh);
    }
    document.title = page.querySelector("title")?.textContent ?? document.title;
    warnOfStaleness();
  } catch (error) {
    const status = error instanceof ResponseError ? error.status : undefined;
    // A 404 reloads nothing, since it may be the work of a deletion whose answer this page is waiting for.
    if (status === 401) onLoginEnded();
    else if (turn === asked) warnOfStaleness(status ? reason(error) : NOT_ANSWERING);
  }
}

export async function keepFresh() {
  for (;;) {
    const seconds = document.querySelector("[data-live]:not([data-live=''])")?.getAttribute("data-live");
    await new Promise((resolve) => setTimeout(resolve, Number(seconds ?? 1) * 1000));
    // The page must not change behind a dialog that asks about it.
    if (seconds && !document.hidden && !document.querySelector("dialog[open]")) await refresh();
  }
}

/**
 * Changes only what differs, so that focus, selection and scrolling survive.
 * @param {ChildNode} shown
 * @param {ChildNode} fresh
 */
function morph(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  const areElements = shown instanceof Element && fresh instanceof Element;
  // An id says what a row is about, and focus must not pass from one upstream's button to another's.
  if (!areElements || shown.tagName !== fresh.tagName || shown.id !== fresh.id) {
    shown.replaceWith(fresh);
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !BROWSER_ATTRIBUTES.includes(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  for (const [position, child] of before.entries()) {
    const successor = after[position];
    if (successor) morph(child, successor);
    else child.remove();
  }
  shown.append(...after.slice(before.length));
}
