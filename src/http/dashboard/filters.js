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
  // The order never depends on what is chosen, or the arrow keys would go back and forth between two choices.
  /** @type {[string, string][]} */
  const options = [["", "Any"], ...Object.entries(choices)];
  // A link may name a value that is no longer offered. It still filters, so it must still show.
  if (!options.some(([value]) => value === chosen)) options.push([chosen, chosen]);
  return h(
    "label",
    { "data-key": name },
    label,
    h(
      "select",
      { name },
      options.map(([value, text]) => h("option", { value, selected: value === chosen, "data-key": value }, text)),
    ),
  );
}

/**
 * @param {string} label
 * @param {string} name
 * @param {string} placeholder
 * @param {string | undefined} value
 */
export function filterText(label, name, placeholder, value = "") {
  return h("label", { "data-key": name }, label, h("input", { name, type: "search", placeholder, value }));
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
  // The × of a search field empties it without a `change`.
  /** @param {Event} event */
  const oninput = (event) => event.target instanceof HTMLInputElement && !event.target.value && apply(event);
  return h("form", { class: "filters", role: "search", onsubmit: apply, onchange: apply, oninput }, ...fields);
}

/**
 * Takes away all that follows a page's filters, and sets them to a new query. They stay, since one may have the focus.
 * @param {Element} page
 * @param {Record<string, string>} query
 * @param {Element} instead
 * @returns {boolean} False if the page has no filters.
 */
export function keepOnlyFilters(page, query, instead) {
  const form = page.querySelector("form.filters");
  if (!form) return false;
  while (form.nextSibling) form.nextSibling.remove();
  form.after(instead);
  for (const field of [...form.querySelectorAll("input"), ...form.querySelectorAll("select")]) {
    const value = query[field.name] ?? "";
    if (field.value.trim() !== value) field.value = value;
  }
  return true;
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
