// The Terminal page: keys go to the gateway's shell, and its screen comes back.

import { base, csrf, find, setBadge, toast } from "./api.js";
import { pasted, sequence, withCtrl } from "./terminal-keys.js";
import { clear, follow, paint, screen, size, trim } from "./terminal-screen.js";

const LARGEST_PASTE = 1 << 20;
/** Cuts input into pieces that fit the gateway's limit on a message, and splits no character. */
const PIECES = /.{1,4096}/gsu;
const CRAMPED_HEIGHT = 560;

const badge = find("#connection", HTMLElement);
const typing = find("#typing", HTMLTextAreaElement);
const control = find("#control", HTMLElement);
const ended = find("#ended", HTMLElement);

/** @type {WebSocket} */
let socket;
let modes = { applicationCursor: false, bracketedPaste: false };
/** What has been sent of a word that a phone's keyboard may yet change. */
let composed = "";

function connect() {
  ended.hidden = true;
  clear();
  setBadge(badge, "busy", "Connecting");
  const { rows, cols } = size();
  const url = new URL(`${base}/terminal/socket`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  url.search = new URLSearchParams({ csrf, rows: `${rows}`, cols: `${cols}` }).toString();
  let reason =
    "The terminal could not be opened. Your login may have ended, or a proxy may not pass WebSockets.";
  socket = new WebSocket(url);
  socket.addEventListener("open", () => {
    reason = "The connection was lost.";
    setBadge(badge, "good", "Connected");
    send({ size: size() });
    typing.focus();
  });
  socket.addEventListener("message", ({ data }) => {
    /** @type {{frame?: import("./terminal-screen.js").Frame, ended?: string}} */
    const { frame, ended: why } = JSON.parse(data);
    reason = why ?? reason;
    modes = frame ?? modes;
    if (frame) paint(frame);
  });
  socket.addEventListener("close", () => {
    setBadge(badge, "", "Ended");
    trim();
    ended.hidden = false;
    find("span", HTMLElement, ended).textContent = reason;
  });
}

/** @param {{input: string} | {size: {rows: number, cols: number}}} message */
function send(message) {
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(message));
}

/** @param {string} text */
function type(text) {
  for (const [input] of text.replace(/\p{Surrogate}/gu, "\ufffd").matchAll(PIECES)) send({ input });
  control.ariaPressed = "false";
  follow();
}

/** @param {string} text */
function paste(text) {
  if (text.length > LARGEST_PASTE) toast("That is too much to paste.", "bad");
  else type(pasted(text, modes.bracketedPaste));
}

function forgetWord() {
  typing.value = "";
  composed = "";
}

/** @param {KeyboardEvent} event */
function isBrowserShortcut({ key, ctrlKey, shiftKey, metaKey }) {
  const isCopy = key === "c" && !getSelection()?.isCollapsed;
  if (metaKey || ["Control", "Shift", "Alt"].includes(key)) return true;
  if (ctrlKey) return isCopy || key === "v" || (shiftKey && /^[a-z]$/i.test(key));
  return shiftKey && (key === "Tab" || key === "Insert");
}

/** @param {boolean} isComposing */
function sendTyped(isComposing) {
  // A phone composes every word, and each letter should show at once. Elsewhere it is an accent or an IME.
  if (isComposing && !matchMedia("(pointer: coarse)").matches) return;
  const [before, now] = [[...composed], [...typing.value.replaceAll("\n", "\r")]];
  let same = 0;
  while (same < before.length && before[same] === now[same]) same++;
  const text = "\x7f".repeat(before.length - same) + now.slice(same).join("");
  const chord = control.ariaPressed === "true" ? withCtrl(text) : undefined;
  composed = now.join("");
  if (!isComposing || chord) forgetWord();
  if (text) type(chord ?? text);
}

const terminal = find("#terminal", HTMLElement);
terminal.addEventListener("keydown", (event) => {
  if (event.isComposing || isBrowserShortcut(event)) return;
  // Focus stays on the screen while some of it is selected.
  typing.focus();
  const text = sequence(event, modes.applicationCursor);
  if (text === undefined) return;
  event.preventDefault();
  forgetWord();
  type(text);
});
terminal.addEventListener("paste", (event) => {
  event.preventDefault();
  paste(event.clipboardData?.getData("text/plain") ?? "");
});
typing.addEventListener("input", (event) => sendTyped(event instanceof InputEvent && event.isComposing));
typing.addEventListener("compositionend", () => sendTyped(false));
screen.addEventListener("click", () => getSelection()?.isCollapsed && typing.focus());

const keys = find("#keys", HTMLElement);
// Taking the focus would put a phone's keyboard away.
keys.addEventListener("mousedown", (event) => event.preventDefault());
keys.addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  const ctrlKey = control.ariaPressed === "true";
  forgetWord();
  if (target === control) {
    control.ariaPressed = String(!ctrlKey);
    typing.focus();
  } else if (target.value) {
    type(sequence({ key: target.value, ctrlKey }, modes.applicationCursor) ?? "");
  } else {
    try {
      paste(await navigator.clipboard.readText());
    } catch {
      toast(
        "The browser does not let this page read the clipboard. That needs HTTPS and your permission.",
        "bad",
      );
    }
  }
});

function fitWindow() {
  const height = visualViewport ? visualViewport.height * visualViewport.scale : innerHeight;
  document.documentElement.style.setProperty("--visible-height", `${height}px`);
  document.documentElement.classList.toggle(
    "cramped",
    height < CRAMPED_HEIGHT && document.activeElement === typing,
  );
}

visualViewport?.addEventListener("resize", fitWindow);
typing.addEventListener("blur", fitWindow);
find("button", HTMLElement, ended).addEventListener("click", connect);
fitWindow();
connect();
new ResizeObserver(() => {
  send({ size: size() });
  follow();
}).observe(screen);
