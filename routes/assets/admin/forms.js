// Sends forms without leaving the page, so that a refusal loses nothing that was typed.
//
//   data-confirm="Sure?"  on a form: asks first
//   data-into="id"        on a form or its button: the answer is markup for that element
//   data-reload           on a form: the whole page is loaded again afterwards
//   data-errors           in a form: where a refusal is shown
//   data-stop             in a form: a button that gives up waiting

import { base, find, notice, parse, post, reason, toast } from "./api.js";
import { refresh } from "./live.js";

const PARTING_WORDS = "portico-said";

/** Changes go one after another, each with the version of the file that the one before has left. */
let queue = Promise.resolve();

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
  button?.removeAttribute("aria-busy");
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 * @param {AbortSignal} [signal]
 */
function send(form, button, signal) {
  const action = button?.getAttribute("formaction") ?? form.getAttribute("action") ?? "";
  const fields = [...new FormData(form, button)].map(([name, value]) => [name, String(value)]);
  // The state of the config file that the page shows. An edit to any other is refused.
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
    /** @type {{said: string, go: string | null}} */
    const { said, go } = await (await send(form, button)).json();
    if (go !== null || form.hasAttribute("data-reload")) {
      sessionStorage.setItem(PARTING_WORDS, said);
      if (go === null) location.reload();
      else location.assign(/^https?:/.test(go) ? go : base + go);
      return;
    }
    await refresh();
    if (said) toast(said);
  } catch (error) {
    const place = form.querySelector("[data-errors]");
    place?.replaceChildren(notice(reason(error), "bad"));
    place?.scrollIntoView({ block: "nearest" });
    if (place) return;
    toast(reason(error), "bad");
    await refresh();
  }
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
  // A later request for the same element takes this out, and a late answer then has no place.
  const place = document.createComment("");
  into.replaceChildren(place);
  try {
    place.replaceWith(parse(await (await send(form, button, waiting.signal)).text()));
  } catch (error) {
    place.replaceWith(notice(reason(error), "bad"));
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

/** Shows what the action that led to this page had to say. */
export function showPartingWords() {
  const said = sessionStorage.getItem(PARTING_WORDS);
  sessionStorage.removeItem(PARTING_WORDS);
  if (said) toast(said);
}
