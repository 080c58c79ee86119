/* exported openAround */
// A link to a turn opens it, and the fold that it lies in.

/** Opens whatever hides an element, and returns what it opened. */
function openAround(element) {
  const opened = [];
  for (let inner = element; inner.parentElement; inner = inner.parentElement) {
    const outer = inner.parentElement;
    if (outer.matches("details:not([open])") && !inner.matches("summary")) {
      outer.open = true;
      opened.push(outer);
    }
  }
  return opened;
}

{
  const follow = (hash) => {
    const target = document.getElementById(hash.slice(1));
    if (!target) return;
    openAround(target);
    const turn = target.closest(".row, details");
    if (turn?.matches("details")) turn.open = true;
    target.scrollIntoView();
  };

  follow(location.hash);
  addEventListener("hashchange", () => follow(location.hash));
  // A second click on the same link changes no address.
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (link) follow(link.getAttribute("href"));
  });
}
