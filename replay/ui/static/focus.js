// Keeps the keyboard's place. When the focused element is replaced, the focus goes to its twin, or else to its part.
const SCROLLING_KEYS = [" ", "ArrowDown", "ArrowUp", "PageDown", "PageUp", "Home", "End"];

let held = null; // the focused element, with what it takes to find its place again

function signatureOf(element) {
  const marks = ["id", "href", "data-key", "name", "aria-label"].map((name) => element.getAttribute(name));
  const choice = element.matches("[type=radio], [type=checkbox]") && element.value;
  const label = element.matches("summary, button:not([id], [data-key])") && element.textContent;
  return JSON.stringify([element.localName, ...marks, element.form?.getAttribute("action"), choice, label]);
}

/** Focuses a region, which the Tab key does not stop at. */
function restOn(region) {
  region?.setAttribute("tabindex", "-1");
  region?.focus({ preventScroll: true });
}

const mainRegion = () => document.querySelector(".right.scrolls") ?? document.querySelector("main");

function recover() {
  if (!held || document.activeElement !== document.body) return;
  const { element, signature, partId } = held;
  if (element.isConnected) {
    element.focus({ preventScroll: true }); // a button, which was disabled while its form was sent
    return;
  }
  const part = document.getElementById(partId) ?? mainRegion();
  const twin = [...part.querySelectorAll(element.localName)].find((each) => signatureOf(each) === signature);
  twin?.focus({ preventScroll: true });
  if (twin !== document.activeElement) restOn(part.checkVisibility() ? part : mainRegion());
  else if (typeof element.selectionStart === "number") twin.setSelectionRange(element.selectionStart, element.selectionEnd);
}

document.addEventListener("focusin", ({ target }) => {
  held = { element: target, signature: signatureOf(target), partId: target.closest("[data-part]")?.id };
});

// An element that is being removed has this event too, and is gone only afterwards.
document.addEventListener("focusout", ({ target }) => {
  queueMicrotask(() => {
    const wasLeft = target.isConnected && !target.disabled && document.activeElement !== target;
    if (wasLeft && held?.element === target) held = null;
  });
});

new MutationObserver(recover).observe(document.body, { subtree: true, childList: true, attributeFilter: ["disabled"] });

// The browser scrolls what has the focus. After a click on the timeline or the overview, that is to be the turn.
document.addEventListener("keydown", ({ key, target }) => {
  if (SCROLLING_KEYS.includes(key) && target.matches("body, a[data-turn]")) restOn(mainRegion());
});

// The results of the guards stay at the foot of the window, over the list of guards.
function uncoverGuard() {
  document.activeElement.closest("#pane .offer")?.scrollIntoView({ block: "nearest" });
}

document.addEventListener("parts", (event) => event.detail.includes("tried") && uncoverGuard());
document.addEventListener("keyup", (event) => event.key === "Tab" && uncoverGuard());

restOn(mainRegion());
