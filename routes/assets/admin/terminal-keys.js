// What a terminal sends for each key, as xterm does.

/** @type {Record<string, string>} */
const PLAIN = { Enter: "\r", Tab: "\t", Escape: "\x1b", Backspace: "\x7f" };
/** @type {Record<string, string>} */
const CURSOR = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", Home: "H", End: "F" };
/** @type {Record<string, string>} */
const FIRST_FUNCTIONS = { F1: "P", F2: "Q", F3: "R", F4: "S" };
/** @type {Record<string, number>} */
const NUMBERED = {
  Insert: 2,
  Delete: 3,
  PageUp: 5,
  PageDown: 6,
  F5: 15,
  F6: 17,
  F7: 18,
  F8: 19,
  F9: 20,
  F10: 21,
  F11: 23,
  F12: 24,
};

/**
 * The control character that Ctrl and this character make, if there is one.
 * @param {string} character
 */
export function withCtrl(character) {
  if (character === "/") return "\x1f";
  return /^[ @-_a-z]$/.test(character) ? String.fromCharCode(character.charCodeAt(0) & 0x1f) : undefined;
}

/**
 * The escape sequence of a key, or undefined if the key types text or belongs to the browser.
 * @param {{key: string, shiftKey?: boolean, altKey?: boolean, ctrlKey?: boolean}} pressed
 * @param {boolean} applicationCursor
 * @returns {string | undefined}
 */
export function sequence({ key, shiftKey, altKey, ctrlKey }, applicationCursor) {
  const modifiers = (shiftKey ? 1 : 0) + (altKey ? 2 : 0) + (ctrlKey ? 4 : 0);
  const letter = CURSOR[key] ?? FIRST_FUNCTIONS[key];
  if (letter && modifiers) return `\x1b[1;${modifiers + 1}${letter}`;
  if (letter) return `\x1b${applicationCursor || key in FIRST_FUNCTIONS ? "O" : "["}${letter}`;
  if (key in NUMBERED) return `\x1b[${NUMBERED[key]}${modifiers ? `;${modifiers + 1}` : ""}~`;
  if (key in PLAIN) return (altKey ? "\x1b" : "") + PLAIN[key];
  // Ctrl with Alt is how Windows reports AltGr, and a Mac types characters with Alt.
  if (ctrlKey && !altKey) return withCtrl(key);
  return altKey && !ctrlKey && !navigator.platform.startsWith("Mac") && /^[ -~]$/.test(key)
    ? `\x1b${key}`
    : undefined;
}

/**
 * Strips pasted text of control characters, with which it could end a bracketed paste and run.
 * @param {string} text
 * @param {boolean} bracketed
 */
export function pasted(text, bracketed) {
  const typed = text.replace(/\r?\n/g, "\r").replace(/(?![\t\r])\p{Cc}/gu, "");
  return bracketed ? `\x1b[200~${typed}\x1b[201~` : typed;
}
