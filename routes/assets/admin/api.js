// Talking to the gateway, and telling the person how it went.

/** The path of the UI, such as `/admin`. */
export const base = document.documentElement.dataset.base ?? "";
/** What proves that a change comes from this page. */
export const csrf = document.documentElement.dataset.csrf ?? "";

export const NOT_ANSWERING = "The gateway is not answering.";

const TOAST_MS = { good: 3000, bad: 8000 };
/** For each character. */
const READING_MS = 50;

/**
 * The element that the page is known to have.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} [within]
 * @returns {T}
 */
export function find(selector, type, within = document) {
  const element = within.querySelector(selector);
  if (element instanceof type) return element;
  throw new Error(`The page has no ${selector}`);
}

/**
 * Like `fetch`, but anything other than success is an error with words for a person.
 * @param {string} url
 * @param {RequestInit} [options]
 */
export async function request(url, options) {
  const response = await fetch(url, options).catch((error) => {
    throw options?.signal?.aborted ? error : new Error(NOT_ANSWERING);
  });
  if (response.ok) return response;
  // A proxy's error page is of no use here.
  const isOurs = response.headers.get("content-type")?.startsWith("text/plain");
  const text = isOurs ? await response.text() : `The gateway answered with status ${response.status}.`;
  throw new Error(text, { cause: response.status });
}

/**
 * Asks for a change.
 * @param {string} path below the UI's own
 * @param {ConstructorParameters<typeof URLSearchParams>[0]} [fields]
 * @param {AbortSignal} [signal]
 */
export function post(path, fields, signal) {
  const headers = { "X-CSRF-Token": csrf };
  return request(base + path, { method: "POST", headers, body: new URLSearchParams(fields), signal });
}

/**
 * @param {string} text
 * @param {"good" | "bad"} [tone]
 */
export function notice(text, tone = "good") {
  return Object.assign(document.createElement("p"), { className: `notice ${tone}`, textContent: text });
}

/**
 * Shows a few words for a moment.
 * @param {string} text
 * @param {"good" | "bad"} [tone]
 */
export function toast(text, tone = "good") {
  const shown = notice(text, tone);
  find("#toasts", HTMLElement).replaceChildren(shown);
  setTimeout(() => shown.remove(), TOAST_MS[tone] + text.length * READING_MS);
}

/**
 * Says why the page may be out of date. With no reason, takes that back.
 * @param {string} [why]
 */
export function warnOfStaleness(why) {
  const warning = find("#stale", HTMLElement);
  const text = why ? `${why} This page may be out of date.` : "";
  // A screen reader would say it again.
  if (warning.textContent !== text) Object.assign(warning, { hidden: !why, textContent: text });
}

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Markup that the gateway has rendered. Scripts in it never run.
 * @param {string} html
 */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}
