// Brings what the reader asked for into view: a match of the search, or a failure.
/* global markMatches */
import { field, setFields } from "./address.js";
import { inTurn, refresh } from "./parts.js";
import "./turns.js"; // first, so that its scroll to the top of a new turn comes before ours

const FAILURE_BUTTON = '[data-key="f"], [data-key="F"]';
let chosen; // the position of the match that the reader last went to
let lastShown;

const pane = () => document.getElementById("pane");
const matchLines = () => [...document.querySelectorAll("[data-match]")];
// A folded text's title only repeats its start.
const marksIn = (part) => [...(part?.querySelectorAll("mark") ?? [])].filter((mark) => !mark.closest("summary"));

function reveal(mark) {
  pane().querySelector("mark.current")?.classList.remove("current");
  mark?.classList.add("current");
  mark?.scrollIntoView({ block: "center" });
}

function markOf({ match, inCall, nth }) {
  const all = marksIn(pane());
  const part = pane().querySelector(`[data-call="${inCall}"] > ${match === "call" ? ".call" : ".outcome"}`);
  const marks = part ? marksIn(part) : all.filter((mark) => !mark.closest("[data-call]"));
  return marks.at(Number(nth)) ?? marks.at(-1) ?? part ?? all[0];
}

async function goToLine(line, isNewEntry) {
  chosen = matchLines().indexOf(line);
  setFields({ turn: line.dataset.turn, tab: line.dataset.inTab, failure: "" }, isNewEntry);
  await refresh(["pane"]);
  line.scrollIntoView({ block: "nearest" });
  reveal(markOf(line.dataset));
}

export function goToMatch(step) {
  const lines = matchLines();
  const shown = Number(pane()?.dataset.shown);
  const isAhead = (line) => (line.dataset.turn - shown) * step >= 0;
  const inOrder = step > 0 ? lines : lines.toReversed();
  const isThere = Number(lines[chosen]?.dataset.turn) === shown;
  const next = (isThere ? lines[chosen + step] : inOrder.find(isAhead)) ?? inOrder[0];
  if (next) goToLine(next, false);
}

function revealFailure() {
  const failed = pane().querySelector(".outcome.failed");
  if (!failed) return;
  failed.querySelector(".outcome-name").scrollIntoView({ block: "center" });
  const cause = markMatches(failed, failed.closest("[data-cause]").dataset.cause).at(-1);
  if (cause?.getBoundingClientRect().bottom > innerHeight) cause.scrollIntoView({ block: "center" });
}

// While the event goes down, so that this comes before the handler for any link to a turn.
document.addEventListener(
  "click",
  (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    const line = event.target.closest("[data-match]");
    const failure = event.target.closest(FAILURE_BUTTON)?.dataset.turn;
    if (!line && !failure) return;
    event.preventDefault();
    event.stopPropagation();
    if (line) return void goToLine(line, true);
    setFields({ turn: failure, tab: "", failure });
    refresh(["pane", "timeline"]);
    inTurn(revealFailure);
  },
  true,
);

document.addEventListener("input", (event) => {
  if (event.target.name === "find") chosen = undefined;
});

// A turn that is opened in any other way, as from the list's search, shows its first match.
document.addEventListener("parts", () => {
  const shown = pane() && `${pane().dataset.shown} ${pane().dataset.tabShown}`;
  if (shown && shown !== lastShown && field("find")) reveal(marksIn(pane())[0]);
  lastShown = shown;
});
