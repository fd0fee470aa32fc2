// Talking to the gateway, and telling the person how it went.

import { showLocalTimes } from "./times.js";

/** The path of the UI, such as `/admin`. */
export const base = document.documentElement.dataset.base ?? "";
/** The CSRF token, which proves that a change comes from this page. */
export let csrf = document.documentElement.dataset.csrf ?? "";

export const NOT_ANSWERING = "The gateway is not answering.";

const TOAST_LIFETIME_MS = { good: 3000, bad: 8000 };
const TOAST_MS_PER_CHARACTER = 50;

/**
 * Finds an element that the page is known to have.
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

/** A response whose status is not a success. */
export class ResponseError extends Error {
  /**
   * @param {string} message
   * @param {Response} response
   */
  constructor(message, response) {
    super(message);
    this.status = response.status;
    /** The version of the config file that an edit was in conflict with. */
    this.version = response.headers.get("portico-config-version");
  }
}

/**
 * Like `fetch`, but any failure throws an error whose message is fit to show.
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
  throw new ResponseError(text, response);
}

/**
 * Posts a form with the CSRF token.
 * @param {string} path relative to the UI's base
 * @param {ConstructorParameters<typeof URLSearchParams>[0]} [fields]
 * @param {AbortSignal} [signal]
 */
export async function post(path, fields, signal) {
  const body = new URLSearchParams(fields);
  const send = () =>
    request(base + path, { method: "POST", headers: { "X-CSRF-Token": csrf }, body, signal });
  try {
    return await send();
  } catch (error) {
    if (error instanceof ResponseError && error.status === 403 && (await renewToken())) return send();
    throw error;
  }
}

/** Adopts the CSRF token of a login made in another tab, and returns whether it has changed. */
async function renewToken() {
  const html = await (await request(base)).text();
  const previous = csrf;
  csrf = /data-csrf="([^"]+)"/.exec(html)?.[1] ?? csrf;
  return csrf !== previous;
}

/** Whether a form holds text that loading the page again would lose. */
function hasTypedText() {
  const fields = document.querySelectorAll("form[method=post] :is(input, textarea)");
  return [...fields].some(
    (field) =>
      (field instanceof HTMLInputElement || field instanceof HTMLTextAreaElement) &&
      field.value !== field.defaultValue,
  );
}

/** Goes to the login page, unless that would lose something. */
export function onLoginEnded() {
  if (hasTypedText()) warnOfStaleness("Your login has ended.");
  else location.reload();
}

/**
 * @param {string} text
 * @param {"good" | "bad"} [tone]
 */
export function notice(text, tone = "good") {
  return Object.assign(document.createElement("p"), { className: `notice ${tone}`, textContent: text });
}

/**
 * @param {HTMLElement} badge
 * @param {string} tone
 * @param {string} label
 */
export function setBadge(badge, tone, label) {
  Object.assign(badge, { className: `badge ${tone}`, textContent: label });
}

/**
 * Whether an element is scrolled to its end, so that it should follow new output.
 * @param {HTMLElement} element
 */
export const isAtEnd = (element) => element.scrollHeight - element.scrollTop - element.clientHeight < 8;

/**
 * Shows a message for a moment.
 * @param {string} text
 * @param {"good" | "bad"} [tone]
 */
export function toast(text, tone = "good") {
  const shown = notice(text, tone);
  find("#toasts", HTMLElement).replaceChildren(shown);
  setTimeout(() => shown.remove(), TOAST_LIFETIME_MS[tone] + text.length * TOAST_MS_PER_CHARACTER);
}

/**
 * Says why the page may be out of date, or with no reason hides that warning.
 * @param {string} [why]
 */
export function warnOfStaleness(why) {
  const warning = find("#stale", HTMLElement);
  const text = why ? `${why} This page may be out of date.` : "";
  // A screen reader would announce the same text again if it were set again.
  if (warning.textContent !== text) Object.assign(warning, { hidden: !why, textContent: text });
}

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Parses markup that the gateway has rendered. Scripts in it never run.
 * @param {string} html
 */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  showLocalTimes(template.content);
  return template.content;
}
