// A key presses, or enters, the element that has it in `data-key`.
import { goToMatch } from "./hits.js";
import { inTurn } from "./parts.js";

const ROW_STEPS = { j: 1, k: -1 };
const MATCH_STEPS = { n: 1, N: -1 };

function moveAmongRows(step) {
  const rows = [...document.querySelectorAll("[data-row]")];
  rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]?.focus();
}

function press(key) {
  const element = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (element) element.click();
  else if (key in ROW_STEPS) moveAmongRows(ROW_STEPS[key]);
  else if (key in MATCH_STEPS) goToMatch(MATCH_STEPS[key]);
}

// Each key waits for the page that the one before it asked for.
let pressed = Promise.resolve();
let waiting = 0;

function pressInTurn(key) {
  waiting += 1;
  pressed = pressed.then(() => inTurn(() => press(key))).then(() => (waiting -= 1));
}

document.addEventListener("keydown", (event) => {
  const box = event.target.closest("textarea, select, input:not([type=checkbox], [type=radio])");
  if (event.ctrlKey || event.metaKey || event.altKey || (event.repeat && waiting)) return;
  if (box) {
    if (event.key === "Escape" || (event.key === "Enter" && box.type === "search")) box.blur();
    if (event.key === "Enter" && box.type === "search") pressInTurn(document.getElementById("rows") ? "j" : "n");
  } else if (event.key === "/") {
    event.preventDefault();
    document.querySelector("[type=search]")?.select();
    document.querySelector("[type=search]")?.focus();
  } else if (event.key.length === 1) {
    pressInTurn(event.key);
  }
});
