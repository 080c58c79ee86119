/* global markMatches, openAround */
// The search box of a page.
{
  const MOST_MARKED = 5000;
  const MOST_OPENED = 50; // a later match is opened when it is reached
  const TYPING_PAUSE = 150;

  const bar = document.querySelector(".page-search");
  const box = bar.querySelector("input");
  const count = bar.querySelector("output");
  let sought = "";
  let marks = [];
  let opened = [];
  let hasMore = false;
  let at = 0;
  let timer;

  // A turn's line only repeats the start of what the turn holds.
  const isEcho = (mark) => mark.closest("summary")?.parentElement.querySelector(":scope > :not(summary) mark");

  const goTo = (index) => {
    if (!marks.length) {
      count.value = sought && "No matches";
      return;
    }
    marks[at].classList.remove("current");
    at = (index + marks.length) % marks.length;
    marks[at].classList.add("current");
    opened.push(...openAround(marks[at]));
    marks[at].scrollIntoView({ block: "center" });
    count.value = `${at + 1} of ${marks.length}${hasMore ? " or more" : ""}`;
  };

  const search = () => {
    clearTimeout(timer);
    if (box.value === sought) return;
    sought = box.value;
    // When the search ends, the reader stays at what it found.
    const reached = !sought && marks[at]?.parentElement;
    for (const details of opened) details.open = Boolean(reached) && details.contains(reached);
    const found = markMatches(document.querySelector("main"), sought, MOST_MARKED);
    hasMore = found.length === MOST_MARKED;
    marks = found.filter((mark) => !isEcho(mark));
    opened = marks.slice(0, MOST_OPENED).flatMap(openAround);
    at = 0;
    goTo(0);
  };

  box.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(search, TYPING_PAUSE);
  });
  box.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    if (event.key === "Escape") {
      box.value = "";
      search();
      box.blur();
    } else if (event.key === "Enter" && box.value === sought) {
      goTo(at + (event.shiftKey ? -1 : 1));
    } else if (event.key === "Enter") {
      search();
    }
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === box || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    box.focus();
    box.select();
  });
  bar.hidden = false;
}
