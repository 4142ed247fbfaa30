// Every run, newest first. The daemon filters and pages, so the browser never holds more than one page.

/** @import {Page, Pool, RunPage} from "./types.js" */

import { cached, get } from "./api.js";
import { h } from "./dom.js";
import { filterChoice, filterForm, pager } from "./filters.js";
import { pageLink, STATES, TRIGGERS } from "./format.js";
import { empty, runTable } from "./parts.js";

const FILTERS = ["server", "pool", "state", "trigger"];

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
        h(
          "label",
          {},
          "Server",
          h("input", { name: "server", type: "search", placeholder: "Name or id", value: filters.server ?? "" }),
        ),
        filterChoice("Pool", "pool", Object.fromEntries(pools.map(({ name }) => [name, name])), filters.pool),
        filterChoice("State", "state", STATES, filters.state),
        filterChoice("Trigger", "trigger", TRIGGERS, filters.trigger),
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
