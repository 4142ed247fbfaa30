// Pieces that several pages show.

/** @import {Child} from "./dom.js" */
/** @import {Run} from "./types.js" */

import { pieces } from "./commands.js";
import { h, svg } from "./dom.js";
import {
  ABSENCES,
  actionOf,
  between,
  decision,
  duration,
  fullTime,
  HELD,
  isHeld,
  plural,
  relative,
  runLink,
  STATES,
  statusLine,
  targetOf,
  triggerText,
} from "./format.js";

const FIRST_NAMES = 12;

/**
 * @param {string} state Picks the colour. The label says the same, for those who cannot see it.
 * @param {string} label
 */
export function badge(state, label) {
  return h("span", { class: "badge", "data-state": state }, label);
}

/**
 * A run's colour and label. They are its state's, unless that would mislead.
 * @param {Run} run
 * @returns {[string, string]}
 */
export function stateLook(run) {
  if (isHeld(run)) return ["held", HELD];
  // These two end in a good state, which would hide that work is left.
  if (run.window_closed) return ["behind", "Window closed"];
  if (run.busy && run.state === "skipped") return ["busy", "Skipped as busy"];
  if (run.busy && run.state === "queued") return ["busy", "Busy"];
  if (run.state === "cancelled" && decision(run, "skipped")) return ["skipped", "Skipped"];
  return [run.state, STATES[run.state]];
}

/** @param {Run} run */
export function stateBadge(run) {
  return badge(...stateLook(run));
}

/**
 * For a run or rollout that has left a server deleted. A recreate that is still running has not.
 * @param {Run} run
 */
export function absenceBadge(run) {
  const left = [run, ...run.members].filter((it) => it.absence && it.state !== "running" && !it.repaired_by);
  if (left.length === 0) return null;
  return badge("absent", ABSENCES[left.some(({ absence }) => absence === "certain") ? "certain" : "possible"]);
}

/**
 * Why someone asked for a run, or did something outside one.
 * @param {{reason?: string | null}} runOrEntry
 * @param {string} [style]
 */
export function reasonLine({ reason }, style = "") {
  return reason ? h("p", { class: `reason ${style}` }, h("span", {}, "Reason: "), reason) : null;
}

/**
 * The first items of a list that may be long, and a button that draws the others. On a page, the element around it
 * needs `data-fixed`.
 * @template T
 * @param {T[]} items
 * @param {number} count
 * @param {string} noun
 * @param {(item: T) => HTMLElement} draw
 */
export function shortened(items, count, noun, draw) {
  if (items.length <= count) return items.map(draw);
  const onclick = () => {
    const others = document.createDocumentFragment();
    for (const item of items.slice(count)) others.append(draw(item));
    // The button goes, so the keyboard goes on from what it brought.
    const first = /** @type {HTMLElement} */ (others.firstElementChild);
    first.tabIndex = -1;
    more.replaceWith(others);
    first.focus({ preventScroll: true });
  };
  const more = h("button", { type: "button", onclick }, `Show ${plural(items.length - count, `more ${noun}`)}`);
  return [...items.slice(0, count).map(draw), more];
}

/** @param {string[]} names Of servers, or their ids. */
export function nameList(names) {
  const items = shortened(names, FIRST_NAMES, "server", (name) => h("bdi", {}, name));
  return h("div", { class: "names", "data-fixed": true }, items);
}

/**
 * A message from the daemon.
 * @param {string} message
 */
export function prose(message) {
  return pieces(message).map(({ kind, text, href }) => {
    if (kind === "text") return text;
    return kind === "code" ? h("code", {}, text) : h(href ? "a" : "span", { class: "named", href }, text);
  });
}

/** @param {string} time */
export function when(time) {
  return h("time", { datetime: time, title: fullTime(time) }, relative(time));
}

/**
 * @param {string} key
 * @param {{title: Child, aside?: Child}} heading
 * @param {Child[]} content
 */
export function card(key, { title, aside }, ...content) {
  return h(
    "section",
    { class: "card", "data-key": key, id: key },
    h("header", {}, h("h2", {}, title), aside),
    ...content,
  );
}

/** @param {Child[]} content */
export function empty(...content) {
  return h("p", { class: "empty" }, ...content);
}

/**
 * Short facts on one line.
 * @param {Child[]} facts
 */
export function meta(...facts) {
  return h(
    "p",
    { class: "meta" },
    facts.filter(Boolean).map((fact) => h("span", {}, fact)),
  );
}

/**
 * @param {[string, Child][]} facts One without a value is left out.
 * @param {string} [style]
 */
export function factList(facts, style = "") {
  return h(
    "dl",
    { class: `facts ${style}` },
    facts.flatMap(([name, value]) => (value ? [h("dt", {}, name), h("dd", {}, value)] : [])),
  );
}

/**
 * A bar of coloured spans. It is SVG, because the content security policy allows no style attribute.
 * @param {{state: string, from: number, size: number}[]} spans Fractions of the whole.
 */
export function bar(spans) {
  return svg(
    "svg",
    { class: "bar", "aria-hidden": "true" },
    spans.map(({ state, from, size }) =>
      svg("rect", { "data-state": state, x: `${from * 100}%`, width: `${size * 100}%`, height: "100%" }),
    ),
  );
}

/** @param {Run} run */
export function progressBar(run) {
  const percent = run.state === "running" && !isHeld(run) ? run.progress?.percent : null;
  return percent != null && bar([{ state: "running", from: 0, size: percent / 100 }]);
}

/**
 * On a phone the rows become blocks, laid out by their cells' classes.
 * @param {string} kind
 * @param {string[]} columns
 * @param {{key: string, cells: Child[]}[]} rows
 */
export function table(kind, columns, rows) {
  const classes = columns.map((column) => `col-${column.toLowerCase().replaceAll(" ", "-")}`);
  const head = columns.map((column, index) => h("th", { scope: "col", class: classes[index] }, column));
  const body = rows.map(({ key, cells }) =>
    h(
      "tr",
      { "data-key": key },
      cells.map((cell, index) => h("td", { class: classes[index], "data-label": columns[index] }, cell)),
    ),
  );
  return h("table", { class: kind }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

/** @param {Run[]} runs */
export function runTable(runs) {
  const rows = runs.map((run) => ({
    key: run.id,
    cells: [
      [stateBadge(run), absenceBadge(run)],
      [
        h("a", { class: "target", href: runLink(run.id) }, targetOf(run)),
        h("p", { class: "note clamp" }, prose(statusLine(run))),
        reasonLine(run, "clamp"),
      ],
      [h("code", {}, actionOf(run)), run.input.dry_run === true && h("p", { class: "note" }, "dry run")],
      triggerText(run.trigger),
      when(run.created_at),
      run.finished_at && duration(between(run.created_at, run.finished_at)),
    ],
  }));
  return table("runs", ["State", "Target", "Action", "Trigger", "Started", "Took"], rows);
}
