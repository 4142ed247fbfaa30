// What people did outside any run, newest first.

/** @import {AuditEntry, Page} from "./types.js" */

import { get } from "./api.js";
import { h } from "./dom.js";
import { pager } from "./filters.js";
import { fullTime, pageLink, plural } from "./format.js";
import { empty, meta, nameList, reasonLine, when } from "./parts.js";

/** @type {Record<string, string>} */
const DEEDS = {
  freeze: "Froze all wipes",
  unfreeze: "Allowed wipes again",
  reset: "Reset a pool",
  adopt: "Adopted servers",
  forget: "Forgot a server",
};

/** @param {AuditEntry} entry */
function entryItem(entry) {
  const { at, by, what, pool, server_ids: ids } = entry;
  return h(
    "li",
    { "data-key": `${at} ${what} ${pool}` },
    h("div", { class: "line" }, h("strong", {}, DEEDS[what] ?? what), h("span", { class: "note" }, when(at))),
    meta(
      `by ${by}`,
      pool && ["pool ", h("a", { href: pageLink("history", { pool }) }, pool)],
      ids.length > 0 && plural(ids.length, "server"),
      fullTime(at),
    ),
    ids.length > 0 && nameList(ids),
    reasonLine(entry),
  );
}

/**
 * @param {Record<string, string>} query
 * @returns {Page}
 */
export function auditPage({ cursor }) {
  return async () => {
    /** @type {{entries: AuditEntry[], next: string | null}} */
    const { entries, next } = await get("audit", cursor ? { cursor } : undefined);
    const content = h(
      "div",
      { class: "page" },
      h("h1", {}, "Audit"),
      h(
        "section",
        { class: "card", id: "audit" },
        entries.length > 0
          ? h("ul", { class: "items" }, entries.map(entryItem))
          : empty("No freeze, reset or adoption is recorded."),
      ),
      pager((query) => pageLink("audit", query), cursor, next),
    );
    return { title: "Audit", content, moving: false };
  };
}
