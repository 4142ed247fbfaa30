// Every run, newest first. The daemon filters and pages, so the browser never holds more than one page.

/** @import {Page, Pool, RunPage} from "./types.js" */

import { cached, get } from "./api.js";
import { h } from "./dom.js";
import { filterChoice, filterForm, filterText, pager } from "./filters.js";
import { pageLink, STATES, TRIGGERS } from "./format.js";
import { badLink } from "./frame.js";
import { empty, runTable } from "./parts.js";

const FILTERS = ["search", "server", "pool", "state", "trigger", "wipes"];
/** The filters that take only certain values. */
const CHOICES = [
  { label: "State", name: "state", choices: STATES },
  { label: "Trigger", name: "trigger", choices: TRIGGERS },
  { label: "Wipes", name: "wipes", choices: { true: "Wipes only", false: "No wipes" } },
];

/** @param {Record<string, string>} query */
function link(query) {
  return pageLink("history", query);
}

/**
 * @param {Record<string, string>} query
 * @returns {Page}
 */
export function historyPage(query) {
  const filters = Object.fromEntries(Object.entries(query).filter(([name, value]) => value && FILTERS.includes(name)));
  const filtered = Object.keys(filters).length > 0;
  const { cursor } = query;
  const bad = CHOICES.find(({ name, choices }) => filters[name] && !Object.hasOwn(choices, filters[name]));
  if (bad) return async () => badLink(`The filter ${bad.label} has no choice “${filters[bad.name]}”.`, link({}));
  /** @type {(maxAgeMs: number) => Promise<{pools: Pool[]}>} */
  const readPools = cached(() => get("pools"));

  return async () => {
    const [{ runs, next }, { pools }] = await Promise.all([
      /** @type {Promise<RunPage>} */ (get("runs", cursor ? { ...filters, cursor } : filters)),
      readPools(60_000),
    ]);
    const content = h(
      "div",
      { class: "page" },
      h("h1", {}, "History"),
      filterForm(
        link,
        filterText("Server", "search", "Name or id", filters.search),
        // Only links set this, such as those from the servers page.
        filters.server && filterText("Exact name or id", "server", "", filters.server),
        filterChoice("Pool", "pool", Object.fromEntries(pools.map(({ name }) => [name, name])), filters.pool),
        CHOICES.map(({ label, name, choices }) => filterChoice(label, name, choices, filters[name])),
        filtered && h("a", { href: link({}) }, "Clear"),
      ),
      h(
        "section",
        { class: "card" },
        runs.length > 0 ? runTable(runs) : empty(filtered || cursor ? "No run matches." : "There is no run yet."),
      ),
      pager((page) => link({ ...filters, ...page }), cursor, next),
    );
    return { title: "History", content, moving: false };
  };
}
