// The list of runs is as it was left, whether the way to it is Back or the link in the bar.
import { field } from "./address.js";
import { recall, remember } from "./memory.js";

const isList = document.getElementById("rows") !== null;
const left = recall(["list"]);

if (!isList && left) document.querySelector(".brand").search = left.search;

if (isList && !field("beside")) {
  let row = left?.search === location.search ? left.row : null;
  if (left?.search === location.search) {
    history.scrollRestoration = "manual";
    scrollTo(0, left.top);
    document.querySelector(`[data-row][href="${CSS.escape(row)}"]`)?.focus({ preventScroll: true });
  }
  document.addEventListener("focusin", ({ target }) => (row = target.matches("[data-row]") ? target.getAttribute("href") : null));
  addEventListener("pagehide", () => remember(["list"], { search: location.search, top: scrollY, row }));
}
