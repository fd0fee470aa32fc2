// The Install page: each install's state and output, as they change.

import { base, find, isAtEnd, NOT_ANSWERING, setBadge, warnOfStaleness } from "./api.js";
import { eventStream } from "./stream.js";

/**
 * @typedef {object} InstallUpdate
 * @property {string} name
 * @property {{label: string, tone: string, button: string, action: string}} standing
 * @property {boolean} fresh whether the lines replace those that are shown
 * @property {boolean} cut whether the gateway has dropped earlier lines
 * @property {[tone: string, text: string][]} lines
 */

/** @param {InstallUpdate} update */
function show({ name, standing: status, fresh, cut, lines }) {
  const card = document.getElementById(`install-${name}`);
  if (!card) return;
  setBadge(find(".badge", HTMLElement, card), status.tone, status.label);
  find("form", HTMLElement, card).setAttribute("action", `${base}/install/${name}/${status.action}`);
  const button = find("button", HTMLElement, card);
  Object.assign(button, { textContent: status.button, hidden: !status.button });
  button.classList.toggle("primary", status.action === "start");

  const output = find(".output", HTMLElement, card);
  const isFollowing = isAtEnd(output);
  if (fresh) output.replaceChildren();
  output.append(
    ...lines.map(([className, textContent]) =>
      Object.assign(document.createElement("div"), { className, textContent }),
    ),
  );
  for (let extra = output.childElementCount - Number(output.dataset.most); extra > 0; extra--)
    output.firstElementChild?.remove();
  output.hidden = false;
  find(".cut", HTMLElement, card).hidden = !cut;
  if (isFollowing) output.scrollTop = output.scrollHeight;
}

let wasLost = false;

/** @param {string} state */
function report(state) {
  // A gateway that has restarted knows nothing of the installs that the cards still show.
  if (state === "open" && wasLost) location.reload();
  if (state !== "lost") return;
  wasLost = true;
  warnOfStaleness(NOT_ANSWERING);
}

if (document.querySelector(".install")) eventStream(() => "/install/events", show, report).start();
