// Moves between the turns of a run, and shows in the timeline and the overview where the reader is.
import { setFields } from "./address.js";
import { refresh } from "./parts.js";

const TABS_OF_THE_WHOLE_RUN = ["guards", "bisect"];
let lastShown, lastTab, lastVersion;
let hasGrown = false;

const pane = () => document.getElementById("pane");
const linesOf = (turn) => [...document.querySelectorAll(`[data-line][data-turn="${turn}"]`)];

function goTo(turn, isNewEntry) {
  const leavesTab = TABS_OF_THE_WHOLE_RUN.includes(pane().dataset.tabShown);
  setFields(leavesTab ? { turn, tab: "" } : { turn }, isNewEntry);
  refresh(linesOf(turn).length ? ["pane"] : ["pane", "timeline"]);
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-turn]");
  if (!link || !pane() || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  goTo(link.dataset.turn, link.localName === "a");
});

function markInOverview(turn) {
  const cursor = document.querySelector(".overview .cursor");
  cursor?.setAttribute("x", Math.floor((turn - 1) / cursor.ownerSVGElement.dataset.turnsInEach));
  cursor?.setAttribute("width", 1);
}

function bringIntoView(line) {
  const box = line.closest(".scrolls");
  const [inner, outer] = [line.getBoundingClientRect(), box.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom) box.scrollTop += inner.top - outer.top - outer.height / 2;
}

/** In a narrow window, it is the whole page that scrolls. */
function showFromTheTop() {
  const box = pane().closest(".scrolls");
  box.scrollTop = 0;
  if (box.getBoundingClientRect().top < 0) box.scrollIntoView();
}

// The file was replaced, or has grown. One run's turn must not stand beside another's timeline.
document.addEventListener("parts", (event) => {
  const version = event.detail.includes("pane") && pane().dataset.version;
  if (version && version !== document.getElementById("head").dataset.version) refresh(["head", "timeline"]);
});

// Only the head of another tool's log is polled. A form, or a text that the reader has unfolded, is left as it is.
document.addEventListener("parts", () => {
  const version = document.querySelector("#head[data-log]")?.dataset.version;
  if (version && lastVersion && version !== lastVersion) {
    hasGrown = true;
    refresh(pane().querySelector("form, input, details[open]") ? ["timeline"] : ["timeline", "pane"]);
  }
  lastVersion = version;
});

document.addEventListener("parts", (event) => {
  const turn = pane()?.dataset.shown;
  if (!turn) return;
  const lines = linesOf(turn);
  for (const line of document.querySelectorAll("[data-line][aria-current]")) line.removeAttribute("aria-current");
  for (const line of lines) line.setAttribute("aria-current", "true");
  markInOverview(turn);
  const timeline = document.getElementById("timeline");
  const isRedrawn = event.detail.includes("timeline") && !timeline.hasAttribute("data-poll") && !hasGrown;
  if (event.detail.includes("timeline")) hasGrown = false;
  if (lines.length && (turn !== lastShown || isRedrawn)) bringIntoView(lines[0]);
  if (turn !== lastShown || pane().dataset.tabShown !== lastTab) showFromTheTop();
  [lastShown, lastTab] = [turn, pane().dataset.tabShown];
});
