// Words for the API's values.

/** @import {Run, ServerName, Session, State, Trigger} from "./types.js" */

/** @type {Record<State, string>} */
export const STATES = {
  needs_attention: "Needs attention",
  awaiting_approval: "Awaiting approval",
  running: "Running",
  queued: "Queued",
  succeeded: "Succeeded",
  skipped: "Skipped",
  refused: "Refused",
  failed: "Failed",
  cancelled: "Cancelled",
};

/** @type {State[]} Most urgent first. */
export const UNFINISHED = ["needs_attention", "awaiting_approval", "running", "queued"];

export const HELD = "Held by the freeze";

export const ABSENCES = { certain: "Deleted, not replaced", possible: "May be deleted" };

/** @type {Record<string, string>} */
export const TRIGGERS = {
  cli: "CLI",
  terraform: "Terraform",
  http: "HTTP",
  nats: "NATS",
  rule: "Rule",
  webhook: "Webhook",
  schedule: "Schedule",
};

/** @type {Record<string, string>} */
export const CLOUDS = { hetzner: "Hetzner", latitude: "Latitude.sh", vultr: "Vultr", stackit: "STACKIT" };

/**
 * @param {number} count
 * @param {string} noun
 */
export function plural(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {string} text */
export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/**
 * For a value that a newer daemon has added, and that has no words here yet.
 * @param {string} name
 */
export function inWords(name) {
  return sentence(name.replaceAll("_", " "));
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 9950) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000);
  if (seconds < 60) return `${seconds} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60 && seconds % 60 === 0) return `${minutes} min`;
  return minutes < 60 ? `${minutes} min ${seconds % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/**
 * @param {string} from
 * @param {string | null} to Null for now.
 */
export function between(from, to) {
  return (to ? Date.parse(to) : Date.now()) - Date.parse(from);
}

/** @param {string} time */
export function relative(time) {
  const ahead = Date.parse(time) - Date.now();
  const seconds = Math.round(Math.abs(ahead) / 1000);
  if (seconds < 5) return "just now";
  let amount = plural(Math.round(seconds / 86_400), "day");
  if (seconds < 60) amount = `${seconds} s`;
  else if (seconds < 3570) amount = `${Math.round(seconds / 60)} min`;
  else if (seconds < 2 * 86_400) amount = `${Math.round(seconds / 3600)} h`;
  return ahead > 0 ? `in ${amount}` : `${amount} ago`;
}

/** @type {Intl.DateTimeFormatOptions} */
const TO_THE_MINUTE = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const SHORT = new Intl.DateTimeFormat(undefined, { ...TO_THE_MINUTE, weekday: "short" });
const FULL = new Intl.DateTimeFormat(undefined, {
  ...TO_THE_MINUTE,
  year: "numeric",
  second: "2-digit",
  timeZoneName: "short",
});

/** @param {string} time */
export function shortTime(time) {
  return SHORT.format(new Date(time));
}

/** @param {string} time */
export function fullTime(time) {
  return FULL.format(new Date(time));
}

/** @param {Trigger} trigger */
export function triggerText({ kind, name, by }) {
  return `${by ? `${by} via ` : ""}${TRIGGERS[kind] ?? kind}${name ? ` ${name}` : ""}`;
}

/** @param {Run} run */
export function isRollout(run) {
  return run.action === "server_rollout";
}

/** @param {State} state */
export function isUnfinished(state) {
  return UNFINISHED.includes(state);
}

/** @param {Run} run */
export function needsPerson({ state }) {
  return state === "needs_attention" || state === "awaiting_approval";
}

/**
 * Whether only the freeze keeps it from going on.
 * @param {Run} run
 */
export function isHeld(run) {
  return Boolean(run.held_until) && !run.finished_at && !needsPerson(run);
}

/**
 * @param {Run} run
 * @param {string} what
 */
export function decision(run, what) {
  return run.decisions.find((decision) => decision.what === what);
}

/**
 * The action that a run, or each member of a rollout, applies.
 * @param {Run} run
 */
export function actionOf(run) {
  return String((isRollout(run) && run.input.action) || run.action);
}

/**
 * @param {Run} run
 * @param {Session} session
 */
export function wipes(run, session) {
  return !run.input.dry_run && session.actions.some(({ name, wipes }) => wipes && name === actionOf(run));
}

/**
 * @param {Run} run
 * @param {Session} session
 */
export function wipeNote(run, session) {
  return !run.finished_at && wipes(run, session) && (isRollout(run) ? "erases disks" : "erases the disk");
}

/** @param {Run} run */
export function targetOf(run) {
  if (!isRollout(run)) {
    return String(run.server_name ?? run.input.server_name ?? run.server_id ?? run.input.server_id ?? run.id);
  }
  const kind = run.rollback_of ? "Rollback" : "Rollout";
  if (run.pool) return `${kind} of ${run.pool}`;
  return run.members.length > 0 ? `${kind} of ${plural(run.members.length, "server")}` : kind;
}

/** @param {ServerName} server */
export function nameOf({ server_id, server_name }) {
  return server_name || server_id;
}

/**
 * What a run is doing, or how it ended.
 * @param {Run} run
 */
export function statusLine(run) {
  if (run.finished_at) return run.message;
  const line = run.brief ?? run.message;
  if (!run.cancel_requested) return line;
  return run.wipe_sent ? `Cancelled too late, so it goes on to its end. ${sentence(line)}` : `Cancelling. ${line}`;
}

/**
 * Where a run is below /v1, and among the pages.
 * @param {string} id
 * @param {string[]} below
 */
export function runPath(id, ...below) {
  return ["runs", encodeURIComponent(id), ...below].join("/");
}

/**
 * @param {string} id
 * @param {string[]} below
 */
export function runLink(id, ...below) {
  return `#/${runPath(id, ...below)}`;
}

/**
 * @param {string} page
 * @param {Record<string, string>} query
 */
export function pageLink(page, query) {
  const text = String(new URLSearchParams(query));
  return text ? `#/${page}?${text}` : `#/${page}`;
}

/**
 * Whether the caller is an operator there.
 * @param {import("./types.js").Caller} caller
 * @param {string | null} pool
 */
export function actsIn({ role, pools }, pool) {
  return role === "operator" && (!pools || (pool !== null && pools.includes(pool)));
}
