// One node: whether it is fit, and what it has been through.

import { h } from "./dom.js";
import { amount, placePage } from "./history.js";
import { rackLink } from "./links.js";
import { ago } from "./words.js";

const ERRORS = { ecc_uncorrected_total: "Uncorrected ECC", ecc_corrected_total: "Corrected ECC", nvlink_errors_total: "NVLink errors", pcie_replays_total: "PCIe replays" };

const facts = ({ rack, cdu, last_heard: heard }) => [
  h("span", "Node"),
  rack && h("span", "in rack ", rackLink(rack)),
  cdu && h("span", "cooled by ", rackLink(cdu)),
  heard && h("span", "Newest reading ", ago(heard)),
];

function gpuTable({ gpus, peers }) {
  if (!gpus.length) return null;
  const errors = Object.keys(ERRORS).filter((metric) => gpus.some((gpu) => gpu.new_errors[metric] != null));
  const hasCards = gpus.some((gpu) => gpu.serial ?? gpu.uuid);
  const heads = ["GPU", "Hottest", "Mean power", "Mean clock", ...errors.map((metric) => ERRORS[metric]), hasCards && "Card"];
  const row = (name, each) => h(each === peers ? "tr.quiet" : "tr",
    h("th", { scope: "row" }, name),
    [amount(each.temperature_c.max, "°C"), amount(each.power_w.mean, "W"), amount(each.sm_clock_mhz.mean, "MHz")].map((cell) => h("td", cell)),
    errors.map((metric) => h(each.new_errors[metric] ? "td.counted" : "td", amount(each.new_errors[metric]))),
    hasCards && h("td", { title: each.model }, each.serial ?? each.uuid),
  );
  return h("section.card", h("div.scrolls", { tabindex: 0, role: "group", "aria-label": "Its GPUs in this range", "data-key": "gpus" },
    h("table.gpus",
      h("thead", h("tr", heads.filter(Boolean).map((head) => h("th", { scope: "col" }, head)))),
      h("tbody", gpus.map((gpu) => row(gpu.device.split("/").at(-1), gpu)), peers && row("Peers' median", peers)),
    ),
  ));
}

export default (main, name) => placePage(main, `nodes/${encodeURIComponent(name)}`, { facts, above: gpuTable });
