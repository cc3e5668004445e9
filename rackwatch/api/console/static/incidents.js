// Every incident, open and past.

import { ask } from "./api.js";
import { choice, field } from "./dialogs.js";
import { KIND_TITLES } from "./kinds.js";
import { listing } from "./listing.js";
import { incidentRow, withSilences } from "./rows.js";
import { capitalised, SEVERITIES } from "./words.js";

const ANY = ["", "Any"];

export default function incidentsPage(main) {
  const kinds = Object.entries(KIND_TITLES).sort(([, a], [, b]) => a.localeCompare(b));
  return listing(main, {
    title: "Incidents",
    filters: [
      choice("State", { name: "state" }, [ANY, ["open", "Open"], ["resolved", "Resolved"], ["shadow", "In shadow mode"]]),
      choice("Severity", { name: "severity" }, [ANY, ...SEVERITIES.map((each) => [each, capitalised(each)])]),
      choice("Kind", { name: "kind" }, [ANY, ...kinds]),
      field("Node", { name: "node" }),
      field("Rack or CDU", { name: "rack" }),
      field("Job", { name: "job" }),
    ],
    read({ state, ...query }, pathOf) {
      const [open, resolved, shadow] = ["open", "resolved", "shadow"].map((each) => state === each);
      return withSilences(ask(pathOf("incidents", { ...query, open, resolved, shadow })));
    },
    row: incidentRow,
    none: "There has been no incident.",
  });
}
