// The one way that the dashboard changes anything: say what will happen, then do it on a second press.

/** @import {Child} from "./dom.js" */

import { ApiError, messageOf } from "./api.js";
import { announce, h } from "./dom.js";
import { sentence } from "./format.js";
import { prose } from "./parts.js";
import { guardPresses } from "./presses.js";

/**
 * @typedef {object} Answer What the confirming button does.
 * @property {string} verb
 * @property {boolean} [danger] Makes the button red.
 * @property {string} done What a screen reader hears afterwards.
 * @property {(fields: FormData) => Promise<unknown>} act
 * @property {() => Promise<Child>} [whyStale] Reads what to say when the daemon answers 409. Nothing leaves that to the
 *   daemon's own words.
 */

/** @typedef {Answer & {label: string, effect: string, warning?: Child}} Choice Its warning shows once it is chosen. */

/**
 * @typedef {object} Offer With neither `answer` nor `choices`, there is nothing to confirm.
 * @property {Child[]} body
 * @property {Answer} [answer]
 * @property {{legend: string, verb: string, among: Choice[]}} [choices] None is chosen at first.
 */

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Child} [about] Stands above the offer.
 * @property {boolean} [wide]
 * @property {Offer | {read: () => Promise<Offer>, failed: string}} offer If it has to be read, nobody can confirm without
 *   it, and `failed` goes before the reason why it did not come.
 */

/**
 * @param {NonNullable<Offer["choices"]>} choices
 * @param {(choice: Choice) => void} choose
 */
function choiceList({ legend, among }, choose) {
  const items = among.map((choice) =>
    h(
      "label",
      { class: choice.danger ? "choice danger" : "choice" },
      h("input", { type: "radio", name: "choice", required: true, onchange: () => choose(choice) }),
      h("span", {}, h("strong", {}, choice.label), h("span", { class: "note" }, choice.effect)),
    ),
  );
  return h("fieldset", {}, h("legend", {}, legend), items);
}

/**
 * @param {unknown} error
 * @param {Answer} answer
 * @returns {Promise<{words: Child, isFinal: boolean}>} After a final one, what the dialog says may no longer be so.
 */
async function explain(error, { whyStale }) {
  const said = prose(sentence(messageOf(error)));
  if (error instanceof ApiError && error.status === 409) {
    const words = await whyStale?.().catch(() => null);
    return { words: words || said, isFinal: true };
  }
  if (error instanceof ApiError && error.mayHaveArrived) {
    return { words: [...said, " It may have got the request: go back and look before you try again."], isFinal: true };
  }
  return { words: said, isFinal: false };
}

/**
 * @param {Question} question
 * @param {() => void} refresh
 */
export function confirmThen({ title, about, wide, offer }, refresh) {
  const dialog = h("dialog", { "aria-labelledby": "question", class: wide && "wide" });
  const presses = guardPresses(dialog);
  // With the focus here the dialog opens at its top, and a stray Enter or Space presses nothing.
  const heading = h("h2", { id: "question", tabindex: -1, autofocus: true }, title);
  const content = h("div", { class: "content" });
  const warning = h("div", { class: "content", role: "status" });
  const problem = h("p", { class: "problem", role: "alert", tabindex: -1 });
  const progress = h("p", { class: "note", role: "status", tabindex: -1 });
  const back = h("button", { type: "button", onclick: close }, "Go back");
  const submit = h("button", { type: "submit" });
  const form = h(
    "form",
    { onsubmit },
    heading,
    about,
    content,
    warning,
    problem,
    h("footer", {}, progress, back, submit),
  );
  /** @type {Answer | undefined} */
  let answer;
  let isSending = false;
  let wasReopened = false;

  function close() {
    presses.closing();
    dialog.close();
  }

  /** @param {{verb: string, danger?: boolean}} [look] Left out when there is nothing to confirm. */
  function showButton(look) {
    submit.hidden = submit.disabled = !look;
    submit.className = look?.danger ? "danger" : "primary";
    submit.textContent = look?.verb ?? "";
    dialog.classList.toggle("danger", Boolean(look?.danger));
    presses.moved();
  }

  /** @param {Choice} choice */
  function choose(choice) {
    answer = choice;
    warning.replaceChildren(...h("div", {}, choice.warning).childNodes);
    showButton(choice);
  }

  /** @param {Offer} offer */
  function show({ body, choices, answer: only }) {
    answer = only;
    content.replaceChildren(...h("div", {}, ...body, choices && choiceList(choices, choose)).childNodes);
    // From the top, so that the way to the button leads past all of it.
    dialog.scrollTop = 0;
    showButton(only ?? choices);
  }

  /** @param {Child} words */
  function fail(words) {
    problem.replaceChildren(h("span", {}, words));
    problem.focus({ preventScroll: true });
    dialog.scrollTop = dialog.scrollHeight;
    problem.scrollIntoView({ block: "nearest" });
    presses.moved();
  }

  /** @param {boolean} sending */
  function setSending(sending) {
    isSending = sending;
    progress.textContent = sending ? "Waiting for the daemon…" : "";
    if (sending) progress.focus({ preventScroll: true });
    for (const control of [back, submit, ...form.querySelectorAll("input")]) control.disabled = sending;
    // Chromium heeds a prevented `cancel` only once.
    dialog.setAttribute("closedby", sending ? "none" : "closerequest");
  }

  /** Navigation closes any dialog, as does a browser that lacks `closedby`, and signing out removes it. */
  function reopen() {
    if (dialog.open && dialog.isConnected) return;
    wasReopened = true;
    dialog.close();
    document.body.append(dialog);
    dialog.showModal();
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (!answer || isSending) return;
    const fields = new FormData(form);
    problem.replaceChildren();
    setSending(true);
    try {
      await answer.act(fields);
      setSending(false);
      close();
      announce(answer.done);
    } catch (error) {
      const { words, isFinal } = await explain(error, answer);
      reopen();
      setSending(false);
      // Behind one that was closed there may be another page, or another person.
      if (isFinal || wasReopened) {
        for (const input of form.querySelectorAll("input")) input.disabled = true;
        showButton();
      }
      fail(words);
    }
    refresh();
  }

  dialog.addEventListener("cancel", (event) => isSending && event.preventDefault());
  dialog.addEventListener("close", () => {
    if (isSending) reopen();
    else if (!dialog.open) dialog.remove();
  });
  if ("read" in offer) {
    show({ body: [h("p", { class: "note", role: "status" }, "Reading what would change…")] });
    offer.read().then(show, (error) => {
      content.replaceChildren();
      fail([`${offer.failed}: `, ...prose(messageOf(error))]);
    });
  } else {
    show(offer);
  }
  dialog.append(form);
  document.body.append(dialog);
  dialog.showModal();
  presses.moved();
}
