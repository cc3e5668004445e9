// One rack or CDU: its nodes, its GPUs, its coolant and its power.

import { h } from "./dom.js";
import { amount, card, figures, placePage } from "./history.js";
import { nodeLink, rackLink } from "./links.js";
import { groupBy, mark } from "./words.js";

const facts = ({ scope, cdu }) => [h("span", scope === "cdu" ? "CDU" : "Rack"), scope === "rack" && cdu && h("span", "cooled by ", rackLink(cdu))];

function nodeItem({ name, fit, why_unfit: why, heard, state }) {
  const [level, words] = !fit ? ["critical", `not fit: ${why}`] : state !== "active" ? ["plain", state] : heard ? ["ok"] : ["warning", "no fresh reading"];
  return h(words ? "li.remarked" : "li", mark(level), h("span", nodeLink(name), words ? h("span.quiet", ` ${words}`) : h("span.unseen", " fit")));
}

function nodesCard({ nodes, scope, racks }) {
  const byRack = groupBy(nodes, (node) => node.rack);
  return (nodes.length > 0 || scope === "cdu") && card(scope === "cdu" ? "Racks and nodes" : "Nodes",
    racks.map((rack) => [scope === "cdu" && h("h3", rackLink(rack)), h("ul.members", (byRack.get(rack) ?? []).map(nodeItem))]),
  );
}

const summary = ({ gpus, balance }) => h("section.card", figures([
  ["GPUs", amount(gpus.count)],
  ["Hottest GPU", amount(gpus.max_temperature_c, "°C")],
  ["GPUs' mean power", amount(gpus.mean_power_kw, "kW")],
  ["Mean power", amount(balance.power_kw, "kW")],
  ["Heat in coolant", amount(balance.heat_kw, "kW")],
  balance.carried_ratio != null && ["Share in coolant", `${Math.round(100 * balance.carried_ratio)}%`],
]));

export default (main, name) => placePage(main, `racks/${encodeURIComponent(name)}`, { facts, beside: nodesCard, above: summary });
