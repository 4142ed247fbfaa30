// The daemon words its messages for a terminal. Here a command that has a button reads as that button.

import { runLink, STATES, sentence } from "./format.js";

/** @typedef {{kind: "text" | "code" | "button", text: string, href?: string}} Piece */

/** @type {Record<string, string>} By the command below `rekindle runs`. */
const RUN_BUTTONS = {
  approve: "Approve",
  cancel: "Cancel",
  dismiss: "Dismiss",
  resolve: "Resolve",
  retry: "Retry",
  rollback: "Roll back",
};

/**
 * @param {string} code What stands in backticks.
 * @returns {Piece}
 */
function codePiece(code) {
  const [, verb = "", id] = code.match(/^rekindle runs (\w+)(?: (\w[\w-]*))?(?: --[\w-]+)?$/) ?? [];
  const label = Object.hasOwn(RUN_BUTTONS, verb) && RUN_BUTTONS[verb];
  if (label) return { kind: "button", text: label, href: id && runLink(id) };
  if (/^rekindle pools reset( \S+)?$/.test(code)) return { kind: "button", text: "Reset", href: "#/" };
  if (code === "rekindle pools list") return { kind: "button", text: "Pools", href: "#/" };
  // These two are at the top of every page.
  const [, always] = code.match(/^rekindle (freeze|unfreeze)$/) ?? [];
  return always ? { kind: "button", text: sentence(always) } : { kind: "code", text: code };
}

/** @param {string} text */
function plainText(text) {
  return text
    .replaceAll(" is needs_attention", " needs attention")
    .replaceAll("; --resend ", "; a resend ")
    .replace(/\b(needs_attention|awaiting_approval)\b/g, (state) =>
      STATES[/** @type {keyof typeof STATES} */ (state)].toLowerCase(),
    );
}

/**
 * @param {string} message It sets commands and keys in backticks.
 * @returns {Piece[]}
 */
export function pieces(message) {
  /** @type {Piece[]} */
  const all = message
    .split(/`([^`]+)`/)
    .map((part, index) => (index % 2 === 1 ? codePiece(part) : { kind: "text", text: plainText(part) }));
  for (const [index, piece] of all.entries()) {
    if (piece.kind !== "text") continue;
    if (all[index + 1]?.kind === "button") piece.text = piece.text.replace(/\brun $/, "press ");
    // The button's dialog offers what the flags stand for.
    if (all[index - 1]?.kind === "button") piece.text = piece.text.replace(/^ with --\w+((,| or) --\w+)*/, "");
  }
  return all;
}
