// What an operator can do, and what each confirmation says. A token gets only the buttons that it may
// use, and the daemon checks again.

/** @import {Question} from "./confirm.js" */
/** @import {Diff, Freeze, Pool, Run, Session} from "./types.js" */

import { getSlow, send } from "./api.js";
import { confirmThen } from "./confirm.js";
import { diffView, serverNames } from "./diff.js";
import { h } from "./dom.js";
import {
  actionOf,
  actsIn,
  isRollout,
  plural,
  runLink,
  runPath,
  statusLine,
  targetOf,
  triggerText,
  wipes,
} from "./format.js";
import { nameList, prose } from "./parts.js";

/**
 * @param {Session} session
 * @param {string | null} pool Null for what concerns no single pool.
 * @param {{label: string, about?: string, style?: string}} look
 * @param {() => Question} question
 */
function button(session, pool, { label, about, style }, question) {
  if (!actsIn(session.caller, pool)) return null;
  const onclick = () => confirmThen(question(), session.refresh);
  const name = about && `${label} ${about}`;
  return h("button", { type: "button", class: style, "data-key": label, "aria-label": name, onclick }, label);
}

/**
 * @param {Run} run
 * @param {string} verb
 * @param {object} [body]
 * @returns {Promise<Run>}
 */
function control(run, verb, body) {
  return send("POST", runPath(run.id, verb), body);
}

/** @param {Run} run */
function summary(run) {
  const facts = [
    ["Target", `${targetOf(run)}${run.server_id ? ` (id ${run.server_id})` : ""}`],
    ["Action", actionOf(run)],
    ["Account", run.account],
    ["Trigger", triggerText(run.trigger)],
    ["Reason", run.reason],
  ];
  return h(
    "dl",
    { class: "facts" },
    facts.flatMap(([name, value]) => (value ? [h("dt", {}, name), h("dd", {}, value)] : [])),
  );
}

/**
 * @param {Run} run
 * @param {Session} session
 */
function wipeWarning(run, session) {
  const disks = isRollout(run) ? "the disk of every server that it rebuilds" : `the disk of ${targetOf(run)}`;
  return wipes(run, session) && h("p", { class: "warning" }, `This erases ${disks}. It cannot be undone.`);
}

/** @type {(run: Run, session: Session) => Question} */
const approve = (run, session) => ({
  title: "Approve this run?",
  body: [summary(run), wipeWarning(run, session)],
  more: {
    failed: "The diff could not be read, so this cannot be approved here",
    read: async () => {
      /** @type {Diff} */
      const diff = await getSlow(runPath(run.id, "diff"));
      return [
        diffView({ ...diff, warnings: [...new Set([...run.warnings, ...diff.warnings])] }),
        h("details", {}, h("summary", {}, "The whole input"), h("pre", {}, JSON.stringify(run.input, null, 2))),
        h("p", {}, "It starts with exactly this input, as soon as its pool's limits allow."),
      ];
    },
  },
  verb: "Approve",
  danger: wipes(run, session),
  done: "Approved.",
  act: () => control(run, "approve"),
});

/** @type {(run: Run) => Question} */
const cancel = (run) => ({
  title: isRollout(run) ? "Cancel this rollout?" : "Cancel this run?",
  body: [
    summary(run),
    h(
      "p",
      {},
      isRollout(run) ? "No further server is started. " : "It stops before its next call to the cloud. ",
      "A call that was already sent cannot be recalled.",
    ),
  ],
  verb: isRollout(run) ? "Cancel the rollout" : "Cancel the run",
  done: "Cancelled.",
  act: () => control(run, "cancel"),
});

/** @type {(run: Run, session: Session) => Question} */
const retry = (run, session) => ({
  title: "Start a new run?",
  body: [
    summary(run),
    h(
      "p",
      {},
      `The new run ${wipes(run, session) ? "installs the same input again" : "has the same input"}`,
      isRollout(run) ? ", on the servers that did not succeed." : ".",
      canRollBack(run, session) && " If that input is at fault, use Roll back instead.",
    ),
    wipeWarning(run, session),
  ],
  verb: "Retry",
  danger: wipes(run, session),
  done: "Started a new run.",
  act: async () => {
    location.hash = runLink((await control(run, "retry")).id);
  },
});

/**
 * Whether the earlier builds are still kept is for the daemon to say, once the dialog asks it.
 * @param {Run} run
 * @param {Session} session
 */
function canRollBack(run, session) {
  return Boolean(run.finished_at) && run.changed && wipes(run, session);
}

/** @param {Diff} diff */
function rollbackBody(diff) {
  const names = serverNames(diff.groups.filter((group) => group.effect === "wipe"));
  // Enter at the end of a reason must not start a wipe.
  const onkeydown = (/** @type {Event} */ event) => {
    if (event instanceof KeyboardEvent && event.key === "Enter") event.preventDefault();
  };
  return [
    h(
      "div",
      { class: "warning" },
      h("p", {}, `This is another wipe. It erases ${plural(names.length, "server")}, and no data comes back.`),
      nameList(names),
    ),
    diffView(diff),
    h(
      "label",
      {},
      "Reason for the rollback (optional)",
      h("input", { name: "reason", autocomplete: "off", onkeydown }),
    ),
  ];
}

/** @type {(run: Run) => Question} */
const rollBack = (run) => ({
  title: isRollout(run) ? "Roll back this rollout?" : "Roll back this run?",
  body: [summary(run)],
  more: {
    failed: "This cannot be rolled back now",
    read: async () => rollbackBody(await send("POST", runPath(run.id, "rollback/preview"))),
  },
  verb: "Wipe and roll back",
  danger: true,
  done: "Started the rollback.",
  act: async (answers) => {
    const reason = String(answers.get("reason")).trim();
    location.hash = runLink((await control(run, "rollback", reason ? { reason } : {})).id);
  },
});

/** @type {(run: Run, session: Session) => Question} */
const resolve = (run, session) => {
  const again = wipes(run, session) ? " If the first call did arrive, this erases the disk a second time." : "";
  const choices = [
    ["applied", "It took effect", "Nothing is sent again. The run goes on to verify the server."],
    ["resend", "It did not take effect", `The call is sent once more.${again}`],
    ["abandon", "Give up", "The run ends as failed, and the server counts as broken until it is repaired."],
  ].map(([value, label, effect]) =>
    h(
      "label",
      { class: "choice" },
      h("input", { type: "radio", name: "as", value, required: true }),
      h("span", {}, h("strong", {}, label), h("span", { class: "note" }, effect)),
    ),
  );
  return {
    title: "Resolve this run",
    body: [
      summary(run),
      h("p", { class: "note" }, prose(statusLine(run))),
      h("fieldset", {}, h("legend", {}, "Look at the cloud's console. What became of the call?"), choices),
    ],
    verb: "Resolve",
    done: "Resolved.",
    act: (answers) => control(run, "resolve", { as: answers.get("as") }),
  };
};

/** @param {{state: string | null, busy?: boolean}} runOrMember */
function wentWell({ state, busy }) {
  return state === "succeeded" || (state === "skipped" && !busy);
}

/**
 * The buttons that fit a run's state.
 * @param {Run} run
 * @param {Session} session
 * @param {HTMLElement} [link] Stands before them.
 */
export function runControls(run, session, link) {
  /** @type {(label: string, ask: typeof approve, style?: string) => HTMLElement | null} */
  const offer = (label, ask, style) =>
    button(session, run.pool, { label, about: targetOf(run), style }, () => ask(run, session));
  const stuck = run.state === "needs_attention" && !isRollout(run);
  return h(
    "div",
    { class: "buttons", "data-key": `controls ${run.id}` },
    link,
    run.state === "awaiting_approval" && offer("Approve", approve, "primary"),
    stuck && offer("Resolve", resolve, "primary"),
    !run.finished_at && !stuck && !run.cancel_requested && offer("Cancel", cancel),
    run.finished_at && !run.input.dry_run && ![run, ...run.members].every(wentWell) && offer("Retry", retry),
    canRollBack(run, session) && offer("Roll back", rollBack),
  );
}

/**
 * @param {Freeze} freeze
 * @param {Session} session
 */
export function freezeControl({ frozen }, session) {
  if (frozen) {
    return button(session, null, { label: "Unfreeze" }, () => ({
      title: "Allow wipes again?",
      body: [h("p", { class: "warning" }, "Runs that the freeze holds back go ahead at once, and erase disks.")],
      verb: "Unfreeze",
      danger: true,
      done: "Wipes are allowed again.",
      act: () => send("DELETE", "freeze"),
    }));
  }
  return button(session, null, { label: "Freeze", about: "all wipes" }, () => ({
    title: "Freeze all wipes?",
    body: [
      h("p", {}, "No new wipe starts, whatever asks for it, until an operator unfreezes."),
      h("p", {}, "Requests from the CLI and Terraform are refused, and all others wait."),
      h("p", {}, "Wipes that the cloud has already accepted go on to their end."),
    ],
    verb: "Freeze",
    done: "Wipes are frozen.",
    act: () => send("PUT", "freeze"),
  }));
}

/**
 * @param {Pool} pool
 * @param {Session} session
 */
export function resetControl(pool, session) {
  const broken = pool.unavailable.filter((slot) => slot.broken).length;
  if (broken === 0 && !pool.breaker_tripped) return null;
  return button(session, pool.name, { label: "Reset", about: `pool ${pool.name}` }, () => ({
    title: `Reset the pool ${pool.name}?`,
    body: [
      h("p", {}, "The breaker forgets its failures."),
      broken > 0 && h("p", {}, `${plural(broken, "broken server")} will no longer count as unavailable.`),
      h("p", { class: "warning" }, "This repairs nothing. Runs that wait for this pool may start at once."),
    ],
    verb: "Reset",
    danger: true,
    done: "The pool is reset.",
    act: () => send("POST", `pools/${encodeURIComponent(pool.name)}/reset`),
  }));
}
