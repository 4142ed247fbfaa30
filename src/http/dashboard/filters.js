// Narrowing and paging a list. Both live in the address.

/** @import {Child} from "./dom.js" */

import { h } from "./dom.js";

/**
 * @param {string} label
 * @param {string} name
 * @param {Record<string, string>} choices Labels by value.
 * @param {string | undefined} chosen
 */
export function filterChoice(label, name, choices, chosen = "") {
  // A link may name a value that is no longer offered. It still filters, so it must still show.
  const options = Object.entries({ [chosen]: chosen, "": "Any", ...choices }).sort(([a], [b]) => +!!a - +!!b);
  return h(
    "label",
    {},
    label,
    h(
      "select",
      { name },
      options.map(([value, text]) => h("option", { value, selected: value === chosen, "data-key": value }, text)),
    ),
  );
}

/**
 * A form whose fields are the page's query, so that every view has a link.
 * @param {(query: Record<string, string>) => string} link
 * @param {Child[]} fields
 */
export function filterForm(link, ...fields) {
  /** @param {Event} event */
  const apply = (event) => {
    event.preventDefault();
    const entries = [...new FormData(/** @type {HTMLFormElement} */ (event.currentTarget))];
    const given = entries.map(([name, value]) => [name, String(value).trim()]).filter(([, value]) => value);
    location.hash = link(Object.fromEntries(given));
  };
  return h("form", { class: "filters", role: "search", onsubmit: apply, onchange: apply }, ...fields);
}

/**
 * @param {(query: Record<string, string>) => string} link
 * @param {string | undefined} cursor Of the page that is shown.
 * @param {string | null} next
 */
export function pager(link, cursor, next) {
  return h(
    "nav",
    { class: "buttons pager", "aria-label": "Pages" },
    cursor && h("a", { class: "button", "data-key": "newest", href: link({}) }, "Newest"),
    next && h("a", { class: "button", "data-key": "older", href: link({ cursor: next }) }, "Older"),
  );
}
