// Buttons and dialogs for operators' commands, and for the token.

import { ask, keepToken, token } from "./api.js";
import { h } from "./dom.js";

const LENGTHS_S = { "1 hour": 3600, "4 hours": 14400, "12 hours": 43200, "1 day": 86400, "1 week": 604800 };

let toastTimer;

function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), 8000);
}

export function openDialog(title, ...children) {
  const opener = document.activeElement?.dataset.key;
  const dialog = h("dialog", { "aria-label": title }, h("h2", title), children);
  dialog.addEventListener("close", () => {
    dialog.remove();
    // What opened it may have been redrawn since.
    if (opener) document.querySelector(`[data-key="${CSS.escape(opener)}"]`)?.focus();
  });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Resolves to whether `submit` worked. Its errors are shown, and the form stays as it was. */
function openForm(title, label, fields, submit) {
  const problem = h("p.problem", { role: "alert" });
  const confirm = h("button.primary", label);
  let busy = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
      dialog.close("done");
    } catch (error) {
      problem.textContent = error.message;
    }
    busy = false;
  }
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const dialog = openDialog(title, h("form", { onsubmit }, fields, problem, h("p.buttons", confirm, cancel)));
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "done")));
}

export function askForToken(refusal) {
  const fields = [
    h("p", refusal.status === 403 ? `Another is needed: ${refusal.message}.` : token() ? "That token was not accepted." : "This service needs one."),
    h("input", { hidden: true, autocomplete: "username", value: "rackwatch" }), // For password managers.
    h("label", "Token", h("input", { name: "token", type: "password", required: true, pattern: " *[!-~]+ *", autocomplete: "current-password" })),
    h("label.check", h("input", { name: "lasting", type: "checkbox" }), "Remember it on this device"),
  ];
  return openForm("Enter a token", "Use it", fields, (given) => keepToken(given.token.trim(), given.lasting));
}

async function give(order) {
  try {
    toast((await ask("commands", order)).detail);
    dispatchEvent(new Event("commanded"));
  } catch (error) {
    if (!error.needsToken || !(await askForToken(error))) throw error;
    await give(order);
  }
}

const button = (label, order, onclick, primary) =>
  h(primary ? "button.primary" : "button", { "data-key": `${order.verb} ${order.target} ${order.real}`, onclick }, label);

/** For a command that takes nothing out of service and puts nothing back. */
export const atOnce = (label, order, primary) =>
  button(label, order, () => give(order).catch((error) => toast(`Not done: ${error.message}`)), primary);

/** For one that is confirmed, with a reason. `more` makes further fields. */
export function confirmed(label, order, { title, effect, optional, primary, more }) {
  const open = () => {
    const why = h("input", { name: "why", required: !optional, maxlength: 500, autocomplete: "off", autofocus: true });
    const fields = [h("p", effect), more?.(), h("label", optional ? "Reason (optional)" : "Reason", why)];
    return openForm(title, label, fields, (given) => give({ ...order, ...given }));
  };
  return button(label, order, open, primary);
}

export function silenceButton({ target, kind }) {
  const options = (pairs) => pairs.map(([label, value]) => h("option", { value }, label));
  return confirmed("Silence", { verb: "silence", target }, {
    title: `Silence ${target}`,
    effect: "Until it ends, what it covers is recorded, but neither paged nor drained.",
    more: () => [
      h("label", "Covers", h("select", { name: "kind" }, options([[`Only ${kind}`, kind], ["Everything but leaks", ""]]))),
      h("label", "For", h("select", { name: "for_s" }, options(Object.entries(LENGTHS_S)))),
    ],
  });
}

/** What a person can do about a drain as it stands, on the overview or on one `incident`'s page. */
export function drainButtons({ id, state, target, scope, nodes, detail, incidents, repair, release_needs: needs }, incident) {
  const named = Boolean(incident);
  const seen = { target, hold: id, incidents: incident ? [incident] : incidents }; // If more has happened, it is refused.
  const what = scope === "rack" ? `rack ${target} (${nodes.length} nodes)` : target;
  const suffix = named ? ` ${target}` : "";
  if (state === "waiting") {
    return [
      confirmed(named ? `Approve drain of ${target}` : "Approve", { verb: "approve", ...seen }, {
        title: `Drain ${what}?`,
        effect: `The scheduler will start no new jobs there. It has waited because ${detail}.`,
        optional: true,
        primary: true,
      }),
      confirmed("Reject", { verb: "reject", ...seen }, {
        title: `Keep ${what} in service?`,
        effect: "Only a new fault will ask for this drain again.",
      }),
    ];
  }
  const unproven = needs === "healthy" ? "" : " Nothing has shown that its fault is mended.";
  const next = repair.steps.at(-1);
  const releasable = ["draining", "held"].includes(state) && next?.state !== "running";
  return [
    state === "held" && next && repairButtons(next, seen, suffix),
    releasable && confirmed(`Release${suffix}`, { verb: "release", ...seen }, {
      title: `Put ${what} back in service?`,
      effect: `New jobs can start there at once, and the faults that it has now will not drain it again.${unproven}`,
    }),
  ];
}

function repairButtons({ step, state, guard, detail }, seen, suffix) {
  const words = step.replace("_", " ");
  return [
    ["approval", "rate", "silence", "stale"].includes(guard) && confirmed(`Approve ${words}${suffix}`, { verb: "approve", ...seen }, {
      title: `Allow a ${words} of ${seen.target}?`,
      effect: `It is made once no job runs there. It has waited because ${detail}.`,
      optional: true,
      primary: true,
    }),
    ["waiting", "running"].includes(state) && confirmed(`Take over${suffix}`, { verb: "reject", ...seen }, {
      title: `Repair ${seen.target} yourself?`,
      effect: `It stays out, and Rackwatch takes no further step on it.${state === "running" ? ` The ${words} that has begun may still happen.` : ""}`,
    }),
  ];
}
