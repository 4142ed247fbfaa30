// The one way that the dashboard changes anything: say what will happen, then do it on a second press.

/** @import {Child} from "./dom.js" */

import { ApiError, messageOf } from "./api.js";
import { announce, h } from "./dom.js";

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Child[]} body
 * @property {string} verb The confirming button.
 * @property {boolean} [danger]
 * @property {string} done What a screen reader hears afterwards.
 * @property {(answers: FormData) => Promise<unknown>} act
 */

/**
 * @param {Question} question
 * @param {() => void} refresh
 */
export function confirmThen({ title, body, verb, danger, done, act }, refresh) {
  const dialog = h("dialog", { "aria-labelledby": "question" });
  const problem = h("p", { class: "problem", role: "alert" });
  const submit = h("button", { type: "submit", class: danger ? "danger" : "primary" }, verb);
  // The harmless button has the focus, so a stray Enter does nothing.
  const back = h("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Go back");

  /** @type {(event: Event) => Promise<void>} */
  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      await act(new FormData(form));
      dialog.close();
      announce(done);
    } catch (error) {
      const inDoubt = error instanceof ApiError && error.status === 0;
      const advice = inDoubt ? " It may have got the request: go back and look before you try again." : "";
      problem.replaceChildren(messageOf(error) + advice);
      submit.disabled = inDoubt;
      back.focus();
    }
    refresh();
  }

  const form = h(
    "form",
    { onsubmit },
    h("h2", { id: "question" }, title),
    ...body,
    problem,
    h("footer", {}, back, submit),
  );
  dialog.append(form);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}
