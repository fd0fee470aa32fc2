// Sends forms without leaving the page, so that a refusal loses nothing that was typed.
//
//   data-confirm="Sure?"  on a form: asks first
//   data-into="id"        on a form or its button: the answer is markup for that element
//   data-errors           in a form: where a refusal is shown
//   data-stop             in a form: a button that gives up waiting

import { base, find, notice, parse, post, ResponseError, reason, toast } from "./api.js";
import { refresh } from "./live.js";

const PENDING_TOAST_KEY = "portico-toast";

/** Changes are sent in turn, so that each names the version of the file that the last one left. */
let queue = Promise.resolve();
/** Whether a change has sent the browser to another page, which may take a while to come. */
let isLeaving = false;

/** @param {SubmitEvent} event */
export async function submit(event) {
  const { target: form, submitter: button } = event;
  if (!(form instanceof HTMLFormElement) || form.getAttribute("method") !== "post") return;
  if (event.defaultPrevented) return;
  event.preventDefault();
  if (button?.ariaBusy) return;
  const question = form.getAttribute("data-confirm");
  if (question && !(await confirmed(question, button?.textContent ?? "Yes"))) return;

  button?.setAttribute("aria-busy", "true");
  const into = document.getElementById(button?.dataset.into ?? form.getAttribute("data-into") ?? "");
  if (!into) queue = queue.then(() => change(form, button));
  await (into ? show(form, button, into) : queue);
  if (!isLeaving) button?.removeAttribute("aria-busy");
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} [button]
 */
const fieldsOf = (form, button) =>
  [...new FormData(form, button)].map(([name, value]) => [name, String(value)]);

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 * @param {AbortSignal} [signal]
 */
function send(form, button, signal) {
  const action = button?.getAttribute("formaction") ?? form.getAttribute("action") ?? "";
  const fields = fieldsOf(form, button);
  // The gateway notices other people's edits by the version of the file that the page shows.
  fields.push(["version", document.getElementById("version")?.getAttribute("value") ?? ""]);
  form.querySelector("[data-errors]")?.replaceChildren();
  return post(action.slice(base.length), fields, signal);
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 */
async function change(form, button) {
  try {
    const sent = JSON.stringify(fieldsOf(form));
    /** @type {{message: string, go: string | null}} */
    const { message, go: redirect } = await (await send(form, button)).json();
    if (redirect !== null) {
      isLeaving = true;
      sessionStorage.setItem(PENDING_TOAST_KEY, message);
      location.assign(/^https?:/.test(redirect) ? redirect : base + redirect);
      return;
    }
    await refresh();
    // Only a field that has not been typed in follows later refreshes.
    if (JSON.stringify(fieldsOf(form)) === sent) form.reset();
    if (message) toast(message);
  } catch (error) {
    // The person is being told of the conflict, so sending the form again means to overrule it.
    if (error instanceof ResponseError && error.version) {
      document.getElementById("version")?.setAttribute("value", error.version);
    }
    const errors = form.querySelector("[data-errors]");
    if (!errors) toast(reason(error), "bad");
    if (!errors || (error instanceof ResponseError && error.status === 409)) await refresh();
    errors?.replaceChildren(errorNotice(error));
    errors?.scrollIntoView({ block: "nearest" });
  }
}

/** @param {unknown} error */
function errorNotice(error) {
  if (!(error instanceof ResponseError && error.status === 401)) return notice(reason(error), "bad");
  const link = { href: `${base}/login`, target: "_blank", textContent: "Log in in another tab" };
  const shown = notice("Your login has ended. ", "bad");
  shown.append(Object.assign(document.createElement("a"), link), ", then try again here.");
  return shown;
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 * @param {HTMLElement} into
 */
async function show(form, button, into) {
  const waiting = new AbortController();
  const stop = form.querySelector("[data-stop]");
  stop?.addEventListener("click", () => waiting.abort(new Error("Cancelled.")), { once: true });
  stop?.removeAttribute("hidden");
  // A later request for the same element removes this placeholder, so a late answer is dropped.
  const placeholder = document.createComment("");
  into.replaceChildren(placeholder);
  try {
    placeholder.replaceWith(parse(await (await send(form, button, waiting.signal)).text()));
  } catch (error) {
    placeholder.replaceWith(errorNotice(error));
  }
  stop?.setAttribute("hidden", "");
  into.scrollIntoView({ block: "nearest" });
}

/**
 * @param {string} question
 * @param {string} verb
 * @returns {Promise<boolean>}
 */
function confirmed(question, verb) {
  const dialog = find("#confirm", HTMLDialogElement);
  find("#question", HTMLElement).textContent = question;
  find("[value=yes]", HTMLElement, dialog).textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

/** Shows the message of the action that led to this page. */
export function showPendingToast() {
  const message = sessionStorage.getItem(PENDING_TOAST_KEY);
  sessionStorage.removeItem(PENDING_TOAST_KEY);
  if (message) toast(message);
}
