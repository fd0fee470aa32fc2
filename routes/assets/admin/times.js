// Every time that a page shows or takes is in the browser's zone. The gateway works in UTC.

const DATE = /^\d{4}-\d\d-\d\d$/;
const CLOCK = /^\d\d?:\d\d(:\d\d(\.\d+)?)?$/;
const WITH_ZONE = /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*(Z|[+-]\d\d:\d\d)$/;

/** @param {number[]} numbers */
const padded = (...numbers) => numbers.map((number) => String(number).padStart(2, "0"));
/** @param {Date} time */
const dateOf = (time) => padded(time.getFullYear(), time.getMonth() + 1, time.getDate()).join("-");

/**
 * Formats a time from the gateway so that `toUtc` reads it back. Today's date is left out.
 * @param {string} moment
 */
export function toLocal(moment) {
  const time = new Date(moment);
  if (Number.isNaN(time.getTime())) return moment;
  const clock = padded(time.getHours(), time.getMinutes(), time.getSeconds()).join(":");
  return dateOf(time) === dateOf(new Date()) ? clock : `${dateOf(time)} ${clock}`;
}

/**
 * Converts a typed date, time or both to UTC. Other text, such as a duration, is left as it is.
 * @param {string} typed
 */
export function toUtc(typed) {
  const text = typed.trim();
  if (WITH_ZONE.test(text)) return new Date(text.replace(" ", "T")).toJSON() ?? text;
  const [date = "", clock = "00:00", ...rest] = CLOCK.test(text)
    ? [dateOf(new Date()), text]
    : text.split(/T| +/);
  if (!DATE.test(date) || !CLOCK.test(clock) || rest.length > 0) return text;
  const time = new Date(`${date}T${clock.replace(/^\d:/, "0$&")}`);
  // A browser takes 31 February for a day in March.
  return dateOf(time) === date ? time.toISOString() : text;
}

/** @param {ParentNode} within */
export function showLocalTimes(within) {
  for (const time of within.querySelectorAll("time")) time.textContent = toLocal(time.dateTime);
}
