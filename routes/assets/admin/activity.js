// Follows the journal. Each connection begins with the latest lines, so none is missed or shown twice.

import { find, parse, setBadge } from "./api.js";
import { eventStream } from "./stream.js";
import { toLocal, toUtc } from "./times.js";

/** @typedef {{first?: boolean, rows?: string, more?: boolean, reached?: string | null, problem?: string}} Message */

const badge = find("#state", HTMLElement);
const rows = find("#rows", HTMLElement);
const pause = find("#pause", HTMLButtonElement);
const problem = find("#problem", HTMLElement);
const more = find("#more", HTMLElement);

let isPaused = false;

/** @param {Message} message */
function show(message) {
  find("#loading", HTMLElement).hidden = true;
  Object.assign(problem, { hidden: !message.problem, textContent: message.problem });
  if (message.problem) {
    // The rows of an earlier filter would pass for those of this one.
    rows.replaceChildren();
    more.hidden = true;
    stream.stop();
    setBadge(badge, "bad", "Stopped");
    return;
  }
  const fresh = parse(message.rows ?? "");
  if (message.first) {
    rows.replaceChildren();
    more.hidden = true;
    const note = `Lines before ${toLocal(message.reached ?? "")} were not searched. portico logs reads them all.`;
    Object.assign(find("#reached", HTMLElement), { hidden: !message.reached, textContent: note });
    setBadge(badge, "good", "Live");
  }
  rows.prepend(...fresh.children);
  const surplus = [...rows.children].slice(Number(rows.dataset.most));
  for (const row of surplus) row.remove();
  if (message.more || surplus.length > 0) more.hidden = false;
  find("#nothing", HTMLElement).hidden = rows.children.length > 0;
}

function streamPath() {
  const query = new URLSearchParams(location.search);
  query.set("since", toUtc(query.get("since") ?? ""));
  return `/activity/stream?${query}`;
}

const stream = eventStream(
  () => (isPaused ? undefined : streamPath()),
  show,
  (state) => {
    if (state === "open") setBadge(badge, "busy", "Connecting");
    else if (state === "lost") setBadge(badge, "warn", "Reconnecting");
    else setBadge(badge, "", "Paused");
  },
);

/** @param {boolean} wanted */
function setPaused(wanted) {
  isPaused = wanted;
  pause.textContent = isPaused ? "Resume" : "Pause";
  stream.start();
}

pause.addEventListener("click", () => setPaused(!isPaused));
document.addEventListener("filtered", () => setPaused(false));
stream.start();
