// Dialogs, forms and passing notices.

import { h } from "./dom.js";
import { withTimes } from "./words.js";

let toastTimer;

/** A `lasting` one stays until the next. */
export function toast(text, lasting) {
  const element = document.getElementById("toast");
  element.replaceChildren(...withTimes(text));
  clearTimeout(toastTimer);
  if (!lasting) toastTimer = setTimeout(() => element.replaceChildren(), 8000);
}

export function openDialog(title, ...children) {
  const opener = document.activeElement?.dataset.key;
  const dialog = h("dialog", { "aria-label": title }, h("h2", title), children);
  dialog.addEventListener("close", () => {
    dialog.remove();
    // What opened it may have been redrawn since.
    if (opener && document.activeElement === document.body) document.querySelector(`[data-key="${CSS.escape(opener)}"]`)?.focus();
  });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Resolves to whether `submit` worked. Its errors are shown, and the form stays as it was. */
export function openForm(title, label, fields, submit) {
  const problem = h("p.problem", { role: "alert" });
  const confirm = h("button.primary", label);
  async function onsubmit(event) {
    event.preventDefault();
    if (confirm.ariaDisabled) return;
    confirm.ariaDisabled = true; // `disabled` would lose the keyboard's place.
    problem.textContent = "";
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
      dialog.close("done");
    } catch (error) {
      problem.textContent = error.message;
    }
    confirm.ariaDisabled = null;
  }
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const dialog = openDialog(title, h("form", { onsubmit }, fields, problem, h("p.buttons", confirm, cancel)));
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "done")));
}

/** A labelled choice among `options`, which gives each value's words. */
export const choice = (label, attributes, options) =>
  h("label", label, h("select", attributes, options.map(([value, words]) => h("option", { value }, words))));

export const field = (label, attributes) => h("label", label, h("input", { autocomplete: "off", autocapitalize: "none", spellcheck: "false", ...attributes }));
