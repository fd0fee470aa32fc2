// Paints the rows that the gateway sends. Their text is never parsed as markup.

import { find, isAtEnd } from "./api.js";

/**
 * @typedef {number | [number, number, number]} Colour
 * @typedef {{text: string, cells: number, fg?: Colour, bg?: Colour, classes?: string[]}} Run
 * @typedef {object} Frame
 * @property {Run[][]} history
 * @property {number} height
 * @property {[number, Run[]][]} changed
 * @property {boolean} applicationCursor
 * @property {boolean} bracketedPaste
 * @property {boolean} alternateScreen
 */

const KEPT_HISTORY = 1000;

export const screen = find("#screen", HTMLElement);
const history = find("#history", HTMLElement);
const rows = find("#rows", HTMLElement);
const ruler = find("#ruler", HTMLElement);

/** @param {Colour} paint */
const colour = (paint) => (typeof paint === "number" ? `var(--ansi-${paint})` : `rgb(${paint.join(" ")})`);

/** @param {Run[]} runs */
function row(runs) {
  const line = document.createElement("div");
  for (const { text, cells, fg, bg, classes = [] } of runs) {
    const span = line.appendChild(document.createElement("span"));
    span.textContent = text;
    span.classList.add(...classes);
    span.style.width = `${cells}ch`;
    // The named colours are light, for the dark screen, so default text on one of them is made black.
    const ink = fg ?? (typeof bg === "number" && bg % 8 > 0 ? 0 : undefined);
    if (ink !== undefined) span.style.setProperty("--fg-here", colour(ink));
    if (bg !== undefined) span.style.setProperty("--bg-here", colour(bg));
  }
  return line;
}

/** @param {Frame} frame */
export function paint(frame) {
  const isFollowing = isAtEnd(screen);
  history.append(...frame.history.map(row));
  for (let extra = history.childElementCount - KEPT_HISTORY; extra > 0; extra--)
    history.firstElementChild?.remove();
  while (rows.childElementCount < frame.height) rows.append(row([]));
  while (rows.childElementCount > frame.height) rows.lastElementChild?.remove();
  for (const [index, runs] of frame.changed) rows.children[index]?.replaceWith(row(runs));
  screen.classList.toggle("alternate", frame.alternateScreen);
  if (isFollowing) follow();
}

export function follow() {
  screen.scrollTop = screen.scrollHeight;
}

/** Drops the empty rows of a screen that has ended, which would push its last output out of sight. */
export function trim() {
  while (rows.lastElementChild?.textContent?.trim() === "") rows.lastElementChild.remove();
}

export function clear() {
  history.replaceChildren();
  rows.replaceChildren();
}

/** How many cells there is room for. */
export function size() {
  const { width, height } = ruler.getBoundingClientRect();
  const cell = width / (ruler.textContent ?? " ").length;
  return { rows: Math.floor(screen.clientHeight / height), cols: Math.floor(screen.clientWidth / cell) };
}
