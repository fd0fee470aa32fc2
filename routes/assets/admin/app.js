// What every page does.

import { base, find, toast } from "./api.js";
import { filterBy } from "./filters.js";
import { showPendingToast, submit } from "./forms.js";
import { keepFresh } from "./live.js";
import { ignoreRepeats } from "./repeats.js";
import { showLocalTimes } from "./times.js";

const YEAR_SECONDS = 365 * 86_400;

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  // biome-ignore lint/suspicious/noDocumentCookie: the Cookie Store API needs HTTPS
  document.cookie = `portico_theme=${dataset.theme}; Path=${base}; Max-Age=${YEAR_SECONDS}; SameSite=Strict`;
}

/** @param {HTMLElement} source */
async function copy(source) {
  try {
    await navigator.clipboard.writeText(source.textContent ?? "");
    toast("Copied.");
  } catch {
    // Over plain HTTP a page has no clipboard.
    getSelection()?.selectAllChildren(source);
    toast("It is selected, and ready for you to copy.");
  }
}

document.addEventListener("submit", submit);
find("#theme", HTMLElement).addEventListener("click", switchTheme);
document.addEventListener("click", ({ target }) => {
  const id = target instanceof Element && target.closest("[data-copy]")?.getAttribute("data-copy");
  const source = id && document.getElementById(id);
  if (source) copy(source);
});
document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key !== "/" || isTyping || !(search instanceof HTMLInputElement)) return;
  event.preventDefault();
  search.select();
});
document.addEventListener("change", ({ target }) => {
  if (!(target instanceof HTMLInputElement) || !target.hasAttribute("data-tab")) return;
  for (const panel of target.closest(".tabs")?.querySelectorAll(":scope > .body") ?? []) {
    panel.toggleAttribute("hidden", panel.id !== target.value);
  }
});
for (const form of document.forms) {
  if (form.hasAttribute("data-filter")) filterBy(form);
}
// A page that the browser keeps for its Back button would show what was typed into it, even after a logout.
addEventListener("pagehide", ({ persisted }) => persisted && document.body.replaceChildren());
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
ignoreRepeats();
showLocalTimes(document);
showPendingToast();
keepFresh();
