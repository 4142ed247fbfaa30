// Starts the dashboard. A browser never asks again for a script or a style that failed, so this loads the page anew.

const RETRY_MS = 2000;

/** Not before the page itself can be had, or a proxy's error page would take its place for good. */
function reloadSoon() {
  setTimeout(async () => {
    const reply = await fetch(location.pathname).catch(() => undefined);
    if (reply?.ok) location.reload();
    else reloadSoon();
  }, RETRY_MS);
}

try {
  if (![...document.querySelectorAll("link")].every((it) => it.rel !== "stylesheet" || it.sheet?.cssRules.length)) {
    throw new Error("A style sheet did not load.");
  }
  await import("./main.js");
} catch (error) {
  console.warn(error);
  document.querySelector("#starting p")?.replaceChildren("A part of the dashboard did not load. Trying again.");
  reloadSoon();
}

export {};
