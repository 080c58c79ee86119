// Keeps what is typed into any form, and puts it back when that form is shown again.
import { field } from "./address.js";
import { recall, remember } from "./memory.js";
import { showTrouble } from "./parts.js";

const BOXES = "[name]:is(textarea, select, input:not([type=hidden]))";

const isTick = (box) => box.type === "checkbox" || box.type === "radio";
const propertyOf = (box) => (isTick(box) ? "checked" : "value");
const boxesOf = (form) => [...form.elements].filter((box) => box.matches(BOXES));

/** What the server put in the box. */
function givenIn(box) {
  if (box.options) return (box.querySelector("[selected]") ?? box.options[0])?.value;
  return isTick(box) ? box.defaultChecked : box.defaultValue;
}

/** A form's hidden fields say which turn or pause it is about. One with `data-only-for` says so of those boxes alone. */
function namesOf(box) {
  const concerns = (hidden) => hidden.dataset.onlyFor?.split(" ").includes(box.name.split(".")[0]) ?? true;
  const subject = [...box.form.querySelectorAll("[type=hidden]")].filter(concerns).map((each) => [each.name, each.value]);
  return ["draft", field("path"), box.form.getAttribute("action"), subject, box.name, isTick(box) && box.value];
}

function keep(box) {
  const [given, typed] = [givenIn(box), box[propertyOf(box)]];
  const hadRoom = remember(namesOf(box), typed === given ? null : { given, typed });
  if (!hadRoom) showTrouble("This text is too long for the browser to keep. It is lost if you leave the form.");
}

/** An edit of one text must never pass for the edit of another, so the box must have been given the same. */
function putBack(box) {
  const draft = recall(namesOf(box));
  if (!draft || draft.given !== givenIn(box)) return;
  box[propertyOf(box)] = draft.typed;
  box.closest("details")?.setAttribute("open", "");
}

document.addEventListener("input", ({ target }) => {
  if (!target.form) return;
  // A radio button that is no longer the chosen one has no event.
  for (const box of boxesOf(target.form)) if (box.name === target.name) keep(box);
});

const filled = new WeakSet();

document.addEventListener("parts", () => {
  for (const form of document.forms) {
    if (filled.has(form)) continue;
    filled.add(form);
    form.setAttribute("autocomplete", "off"); // or the browser would fill it in too, by its own rules
    boxesOf(form).forEach(putBack);
  }
});
