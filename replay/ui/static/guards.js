// Writes the chosen guards into the address, as --guard takes them.
import { afterTyping, setFields } from "./address.js";
import { recall } from "./memory.js";
import { refresh } from "./parts.js";

function textOf(offer) {
  const boxes = [...offer.querySelectorAll("[data-prefix]")].filter((box) => box.value.trim());
  const settings = boxes.map((box) => box.dataset.prefix + box.value.trim());
  return offer.querySelector("[type=checkbox]").value + settings.join("");
}

const show = afterTyping((parts) => refresh(parts.split(" ")));

document.addEventListener("input", (event) => {
  const choice = event.target.closest("[data-guards]");
  if (!choice) return;
  if (event.target.dataset.prefix) event.target.closest(".offer").querySelector("[type=checkbox]").checked = true;
  const chosen = [...choice.querySelectorAll(".offer:has(:checked)")].map(textOf);
  // With no such field at all, the guards would be those of the start.
  setFields({ guard: chosen.length ? chosen : [""] });
  if (choice.dataset.guards) show(choice.dataset.guards);
});

// A proposal is for the guards and the list as they were, so these count among a form's fields.
document.addEventListener("formdata", ({ target, formData }) => {
  if (!target.matches("[data-proposes]")) return;
  for (const guard of new URLSearchParams(location.search).getAll("guard")) formData.append("guard", guard);
  if (formData.get("scope") === "list") formData.set("list", recall(["list"])?.search ?? "");
});
