// A page that is one long list, with its filters, its range and its place in the address.

import { withQuery } from "./api.js";
import { h, show } from "./dom.js";
import { range, rangePicker, setQuery } from "./range.js";

const PAGE_SIZE = 50;

/**
 * Lays it out, and returns what refreshes it. `filters` are labelled fields, whose names go in the address.
 * `read` is given their values and what makes a path of a query, and resolves to one page of the API's.
 */
export function listing(main, { title, filters, read, row, none }) {
  document.title = `${title} · Rackwatch`;
  const controls = filters.map((each) => each.querySelector("[name]"));
  const [rows, pager] = [h("div"), h("p.buttons")];
  const clear = h("button", { type: "button", onclick: () => setQuery(Object.fromEntries(controls.map(({ name }) => [name, null]))) }, "Clear filters");
  const onchange = ({ target }) => setQuery({ [target.name]: target.value.trim() });
  main.replaceChildren(
    h("header.banner", h("h1.headline", title), rangePicker()),
    h("section.card", h("div.filters", { onchange, role: "group", "aria-label": "Filters" }, filters, clear), rows, pager),
  );

  const given = (name) => new URLSearchParams(location.search).get(name) ?? "";

  function fillIn() {
    for (const control of controls) {
      const value = given(control.name);
      if (control.options && ![...control.options].some((each) => each.value === value)) control.append(h("option", { value }, value));
      control.value = value;
    }
    clear.hidden = !controls.some(({ value }) => value);
  }

  function turn(label, cursor) {
    function onclick() {
      setQuery({ cursor });
      scrollTo(0, 0);
    }
    return h("button", { onclick, "data-key": label }, label);
  }

  async function refresh() {
    const [cursor, values] = [given("cursor"), Object.fromEntries(controls.map(({ name }) => [name, given(name)]))];
    let page = { items: [] };
    try {
      page = await read(values, (path, query) => withQuery(path, { ...query, ...range(), cursor, limit: PAGE_SIZE }));
    } catch (error) {
      if (error.status === 400) show(rows, null, () => null); // What was listed is not what is asked for.
      throw error;
    }
    const empty = location.search ? "Nothing fits these filters and this range." : none;
    show(rows, [page.items, empty], () => (page.items.length ? h("ul.rows", page.items.map(row)) : h("p.empty", empty)));
    show(pager, [cursor, page.next], () => [cursor && turn("Newest", null), page.next && turn("Older", page.next)]);
  }

  addEventListener("popstate", fillIn);
  fillIn();
  return [refresh];
}
