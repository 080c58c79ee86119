// What the page remembers until its browser tab is closed. Each start of replay ui has an address, and so a memory, of its own.
const keyOf = (names) => JSON.stringify([new URL("./", location.href).pathname, ...names]);

export function recall(names) {
  return JSON.parse(sessionStorage.getItem(keyOf(names)));
}

/** Null forgets. Returns whether the browser had room. */
export function remember(names, value) {
  sessionStorage.removeItem(keyOf(names));
  try {
    if (value !== null) sessionStorage.setItem(keyOf(names), JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}
