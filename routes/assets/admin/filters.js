// Applies a form marked `data-filter` as it is filled in. Its fields go into the address, so that what is
// shown can be bookmarked, and the event `filtered` follows.

import { refresh } from "./live.js";

const TYPING_DELAY_MS = 150;

/** @param {HTMLFormElement} form */
export function filterBy(form) {
  let timer = 0;
  const apply = async () => {
    const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
    const query = String(new URLSearchParams(fields.filter(([, value]) => value)));
    history.replaceState(null, "", location.pathname + (query && `?${query}`));
    form.dispatchEvent(new Event("filtered", { bubbles: true }));
    form.ariaBusy = "true";
    await refresh();
    form.ariaBusy = null;
  };
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(apply, TYPING_DELAY_MS);
  });
}
