// Follows the journal. Each connection begins with the latest lines, so none is missed or shown twice.

import { find, parse } from "./api.js";
import { eventStream } from "./stream.js";

/** @typedef {{first?: boolean, rows?: string, reached?: string | null, problem?: string}} Message */

const rows = find("#rows", HTMLElement);
const pause = find("#pause", HTMLButtonElement);
const problem = find("#problem", HTMLElement);
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const calendar = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

let isPaused = false;

/**
 * @param {string} tone
 * @param {string} word
 */
function say(tone, word) {
  Object.assign(find("#state", HTMLElement), { className: `badge ${tone}`, textContent: word });
}

/** @param {string} moment */
function local(moment) {
  const time = new Date(moment);
  if (Number.isNaN(time.getTime())) return moment;
  const isToday = time.toDateString() === new Date().toDateString();
  return isToday ? clock.format(time) : `${calendar.format(time)} ${clock.format(time)}`;
}

/** @param {Message} message */
function show(message) {
  find("#loading", HTMLElement).hidden = true;
  Object.assign(problem, { hidden: !message.problem, textContent: message.problem });
  if (message.problem) {
    stream.stop();
    say("bad", "Stopped");
    return;
  }
  const fresh = parse(message.rows ?? "");
  for (const time of fresh.querySelectorAll("time")) time.textContent = local(time.dateTime);
  if (message.first) {
    rows.replaceChildren();
    const words = `Lines before ${local(message.reached ?? "")} were not searched. portico logs reads them all.`;
    Object.assign(find("#reached", HTMLElement), { hidden: !message.reached, textContent: words });
    say("good", "Live");
  }
  rows.prepend(...fresh.children);
  for (const row of [...rows.children].slice(Number(rows.dataset.most))) row.remove();
  find("#nothing", HTMLElement).hidden = rows.children.length > 0;
}

const stream = eventStream(
  () => (isPaused ? undefined : `/activity/stream${location.search}`),
  show,
  (state) => {
    if (state === "open") say("busy", "Connecting");
    else if (state === "lost") say("warn", "Reconnecting");
    else say("", "Paused");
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
