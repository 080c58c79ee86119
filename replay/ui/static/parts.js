// Replaces parts of the page with what the server makes of the current address.
const POLL_MILLISECONDS = 600;
const GONE = "replay ui does not answer. If it was closed, start it again and use the new address.";

const received = new WeakMap(); // a copy of each part, from before the user opened or typed anything in it
let last = Promise.resolve();

/** Requests go one at a time, so that a late answer never covers a newer one. */
export function inTurn(work) {
  last = last.then(work).catch((error) => showTrouble(error instanceof TypeError ? GONE : error.message));
  return last;
}

export function showTrouble(message) {
  const box = document.getElementById("trouble");
  box.textContent = message;
  box.hidden = !message;
}

/** The server's answer as elements. A refusal is thrown, with its message. */
export async function elementsOf(response) {
  const body = new DOMParser().parseFromString(await response.text(), "text/html").body;
  if (!response.ok) throw new Error(body.textContent.trim());
  return [...body.children];
}

export function refresh(names) {
  return inTurn(async () => {
    showTrouble("");
    await load(names, false);
  });
}

export async function load(names, onlyIfChanged) {
  const response = await fetch(location.href, { headers: { "Replay-Parts": names.join(" ") } });
  const replaced = (await elementsOf(response)).filter((part) => replace(part, onlyIfChanged));
  if (replaced.length) announce(replaced);
}

function replace(part, onlyIfChanged) {
  const old = document.getElementById(part.id);
  if (!old || (onlyIfChanged && received.get(old)?.isEqualNode(part))) return false;
  received.set(part, part.cloneNode(true));
  for (const fold of old.querySelectorAll("details[id][open]")) part.querySelector(`#${fold.id}`)?.setAttribute("open", "");
  old.replaceWith(part);
  return true;
}

function announce(parts) {
  document.dispatchEvent(new CustomEvent("parts", { detail: parts.map((part) => part.id) }));
}

export function loadGrowing() {
  const names = [...document.querySelectorAll("[data-poll]")].map((part) => part.id);
  return names.length ? load(names, true) : undefined;
}

async function poll() {
  if (!document.hidden) await inTurn(loadGrowing);
  setTimeout(poll, POLL_MILLISECONDS);
}

export function start() {
  const parts = [...document.querySelectorAll("[data-part]")];
  for (const part of parts) received.set(part, part.cloneNode(true));
  announce(parts);
  document.addEventListener("click", (event) => event.target.id === "trouble" && showTrouble(""));
  setTimeout(poll, POLL_MILLISECONDS / 4);
}
