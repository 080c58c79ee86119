/* exported markMatches */

/**
 * Wraps each match of `text` under `root` in <mark>, in any case and spacing, after taking out earlier marks.
 * Returns one mark for each match: its first, if the match crosses elements. A page with more than `most` marks
 * would be slow, so later matches are left alone.
 */
function markMatches(root, text, most = 5000) {
  const BLOCK = "pre, p, li, td, th, h1, h2, h3, summary, div";

  function removeMarks() {
    const parents = new Set();
    for (const mark of root.querySelectorAll("mark")) {
      parents.add(mark.parentNode);
      mark.replaceWith(...mark.childNodes);
    }
    for (const parent of parents) parent.normalize();
  }

  /** The text nodes, in one list for each block. */
  function blocks() {
    const found = [];
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    let lastBlock;
    while (walker.nextNode()) {
      const parent = walker.currentNode.parentElement;
      if (parent.closest("svg, script, style, textarea, select, [hidden]")) continue;
      const block = parent.closest(BLOCK);
      if (block !== lastBlock) found.push([]);
      found.at(-1).push(walker.currentNode);
      lastBlock = block;
    }
    return found;
  }

  function markIn(nodes, pattern, marks) {
    const whole = nodes.map((node) => node.data).join("");
    let index = 0;
    let offset = 0; // of nodes[index] in the whole
    for (const match of whole.matchAll(pattern)) {
      if (marks.length >= most) return;
      const end = match.index + match[0].length;
      let first;
      while (offset < end) {
        const node = nodes[index];
        const from = Math.max(match.index - offset, 0);
        if (from >= node.length) {
          offset += node.length;
          index += 1;
          continue;
        }
        const inside = from ? node.splitText(from) : node;
        const size = Math.min(end - offset - from, inside.length);
        nodes[index] = inside.splitText(size);
        offset += from + size;
        const mark = document.createElement("mark");
        inside.replaceWith(mark);
        mark.append(inside);
        first ??= mark;
      }
      marks.push(first);
    }
  }

  removeMarks();
  const marks = [];
  if (!text) return marks;
  const literal = text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const pattern = new RegExp(literal.replace(/\s+/g, "\\s+"), "giu");
  for (const nodes of blocks()) markIn(nodes, pattern, marks);
  return marks;
}
