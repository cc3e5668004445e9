// The search box. It tells the page what it has found with a `searched` event.

import { ask, withQuery } from "./api.js";
import { h } from "./dom.js";
import { incidentUrl, urlOf } from "./links.js";
import { capitalised, ownerOf } from "./words.js";

const TYPING_MS = 150;
const TYPES = {
  node: ["Node", "nodes"], gpu: ["GPU", "nodes"], card: ["Card", "nodes"],
  rack: ["Rack", "racks"], cdu: ["CDU", "racks"], job: ["Job", "jobs"], incident: ["Incident"],
};

const urlTo = ({ type, name }) => (type === "incident" ? incidentUrl(name) : urlOf(TYPES[type][1], type === "job" ? name : ownerOf(name)));

export function searchBox() {
  let [chosen, timer, latest] = [0, null, null];
  const list = h("div", { id: "found", role: "listbox", "aria-label": "Found" });
  const note = h("p.quiet", { role: "status" });
  // A press must not take the focus from the box, which would close the list under the pointer.
  const popup = h("div.found", { hidden: true, onmousedown: (event) => event.preventDefault() }, list, note);
  const input = h("input", {
    type: "search", role: "combobox", placeholder: "Find a node, rack, job, serial…", maxlength: 256, enterkeyhint: "go",
    "aria-label": "Search", "aria-controls": "found", "aria-expanded": "false", "aria-keyshortcuts": "/",
    autocomplete: "off", autocapitalize: "none", spellcheck: "false",
    oninput() {
      clearTimeout(timer);
      timer = setTimeout(search, TYPING_MS);
    },
    onfocus: () => unfold(Boolean(input.value.trim())),
    onblur: () => unfold(false),
    onkeydown,
  });

  function unfold(isOpen) {
    popup.hidden = !isOpen;
    input.ariaExpanded = isOpen;
  }

  async function search() {
    const text = (latest = input.value.trim());
    const { items = [], message } = text ? await ask(withQuery("console/search", { q: text })).catch((error) => error) : {};
    if (text !== latest) return;
    list.dataset.text = text;
    list.replaceChildren(...items.map((item, index) =>
      h("a", { id: `found-${index}`, role: "option", tabindex: -1, href: urlTo(item) },
        h("span.quiet", TYPES[item.type][0]), h("span", h("b", item.label), " ", h("span.quiet", item.detail)))));
    note.textContent = message ? `${capitalised(message)}.` : items.length ? "" : "Nothing here has that name.";
    choose(0);
    unfold(Boolean(text) && document.activeElement === input);
    dispatchEvent(new CustomEvent("searched", { detail: { text, items } }));
  }

  function choose(index) {
    const options = [...list.children];
    chosen = (index + options.length) % options.length;
    options.forEach((each, place) => (each.ariaSelected = place === chosen));
    input.setAttribute("aria-activedescendant", options[chosen]?.id ?? "");
    options[chosen]?.scrollIntoView({ block: "nearest" });
  }

  async function onkeydown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      if (popup.hidden) unfold(Boolean(input.value.trim()));
      else choose(chosen + step);
    } else if (event.key === "Escape" && !popup.hidden) {
      event.preventDefault(); // A second press empties the box.
      unfold(false);
    } else if (event.key === "Enter") {
      clearTimeout(timer);
      if (list.dataset.text !== input.value.trim() || !list.children.length) await search();
      list.children[chosen]?.click();
    }
  }

  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.closest("input, select, textarea, dialog")) return;
    event.preventDefault();
    input.focus();
    input.select();
  });
  return [input, popup];
}
