// The audit trail: every command, who gave it and what came of it.

import { ask } from "./api.js";
import { choice, field } from "./dialogs.js";
import { listing } from "./listing.js";
import { receiptRow, VERBS } from "./rows.js";

const ANY = ["", "Any"];

export default function auditPage(main) {
  return listing(main, {
    title: "Audit trail",
    filters: [
      choice("Command", { name: "verb" }, [ANY, ...Object.entries(VERBS)]),
      choice("Outcome", { name: "outcome" }, [ANY, ["done", "Done"], ["refused", "Refused"], ["not_found", "Nothing to act on"]]),
      field("Target", { name: "target" }),
      field("Person", { name: "who" }),
    ],
    read: (query, pathOf) => ask(pathOf("audit", query)),
    row: receiptRow,
    none: "Nobody has given a command.",
  });
}
