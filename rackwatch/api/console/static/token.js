// Asks for a token, and keeps it only once the service has taken it.

import { ask, keepToken } from "./api.js";
import { openForm } from "./dialogs.js";
import { h } from "./dom.js";

let asking = null;

/** Resolves to whether one was kept. However many requests are refused, there is one dialog. */
export function askForToken(refusal) {
  const fields = [
    h("p", refusal.status === 403 ? `Another is needed: ${refusal.message}.` : refusal.hadToken ? "The token that was kept here is no longer accepted." : "This service needs one."),
    h("input", { hidden: true, autocomplete: "username", value: "rackwatch" }), // For password managers.
    h("label", "Token", h("input", { name: "token", type: "password", required: true, pattern: " *[!-~]+ *", autocomplete: "current-password" })),
    h("label.check", h("input", { name: "lasting", type: "checkbox" }), "Remember it on this device"),
  ];
  async function submit({ token, lasting }) {
    await ask("mode", null, { bearer: token.trim() }).catch((error) => {
      // A 503 is from beyond the check of tokens, and a pause must work while the store is down.
      if (error.status !== 503) throw error.status === 401 ? new Error("That token was not accepted.") : error;
    });
    keepToken(token.trim(), lasting);
    dispatchEvent(new Event("commanded"));
  }
  asking ??= openForm("Enter a token", "Use it", fields, submit).finally(() => (asking = null));
  return asking;
}
