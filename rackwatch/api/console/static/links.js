// The addresses of the pages, and links that carry the time range from one to the next.

import { ROOT } from "./api.js";
import { h } from "./dom.js";
import { rangeQuery } from "./range.js";
import { ownerOf } from "./words.js";

/** `urlOf("nodes", "n001")`, or `urlOf("report")`. Without `query`, it keeps this page's range. */
export function urlOf(section, name, query = rangeQuery()) {
  const url = new URL(name ? `${section}/${encodeURIComponent(name)}` : section, ROOT);
  url.search = new URLSearchParams(query);
  return url.pathname + url.search;
}

export const incidentUrl = (id) => urlOf("incidents", id, {});

const link = (section, name, label, query) => h("a", { href: urlOf(section, name, query), "data-key": `${section} ${label}` }, label);

/** Takes a node, or one of its devices. */
export const nodeLink = (device, query) => link("nodes", ownerOf(device), device, query);

/** Takes a rack or a CDU, or one of their devices. */
export const rackLink = (device, query) => link("racks", ownerOf(device), device, query);

export const jobLink = (id, query) => link("jobs", id, id, query);

export const placeLink = (scope, name, query) => (scope === "node" ? nodeLink : rackLink)(name, query);

/** To the page of the node, rack, CDU or job that an incident is on. A switch or the site has none. */
export function targetLink({ target, kind, rack, members }) {
  if (kind.startsWith("rackwatch.")) return null;
  if (kind.startsWith("job.")) return jobLink(target);
  if (ownerOf(target) === rack || /^(coolant|power)\./.test(kind)) return rackLink(ownerOf(target));
  return members.every((each) => ownerOf(each) === ownerOf(target)) ? nodeLink(ownerOf(target)) : null;
}
