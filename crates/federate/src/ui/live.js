// Fetches the page again and again, and replaces the parts that have changed.

const PERIOD_MS = 1500;
const TIMEOUT_MS = 12000;
const MAX_DEFERRAL_MS = 5000;

/**
 * The HTML of each part as it was served, by id. The live parts differ once the user types.
 * @type {Map<string, string>}
 */
const served = new Map();

/**
 * When each part that has changed was first left as it is, by id.
 * @type {Map<string, number>}
 */
const deferred = new Map();

/**
 * @param {Document} page
 * @returns {Element[]}
 */
function partsOf(page) {
  return [...page.querySelectorAll("#top, main > *")];
}

/**
 * Replacing a part would end a selection, so it waits a little for text that is being copied.
 * @param {Element} part
 * @returns {boolean}
 */
function mustWait(part) {
  const selection = getSelection();
  const isSelected = selection !== null && !selection.isCollapsed && selection.containsNode(part, true);
  const since = deferred.get(part.id) ?? performance.now();
  const waits = isSelected && performance.now() - since < MAX_DEFERRAL_MS;
  if (waits) {
    deferred.set(part.id, since);
  } else {
    deferred.delete(part.id);
  }
  return waits;
}

/**
 * @param {Document} next
 * @returns {void}
 */
function show(next) {
  const focused = document.activeElement?.id;
  const scrolled = [...document.querySelectorAll(".scroll")].map((box) => ({
    id: box.id,
    left: box.scrollLeft,
    top: box.scrollTop,
  }));
  const [old, fresh] = [partsOf(document), partsOf(next)];
  const isSameShape = old.length === fresh.length && old.every((part, index) => part.id === fresh[index].id);
  if (!isSameShape) {
    served.clear();
    document.querySelector("main")?.replaceChildren(...fresh.slice(1).map((part) => part.cloneNode(true)));
  }
  for (const part of fresh) {
    const shown = document.getElementById(part.id);
    if (shown && served.get(part.id) !== part.outerHTML && !mustWait(shown)) {
      served.set(part.id, part.outerHTML);
      shown.replaceWith(part);
    }
  }
  document.title = next.title;
  for (const { id, left, top } of scrolled) {
    document.getElementById(id)?.scrollTo(left, top);
  }
  if (focused && document.activeElement?.id !== focused) {
    document.getElementById(focused)?.focus({ preventScroll: true });
  }
}

/** @returns {Promise<boolean>} Whether the server has answered. */
async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.ok) {
      show(new DOMParser().parseFromString(await response.text(), "text/html"));
    }
    return response.ok;
  } catch {
    return false;
  }
}

for (const part of partsOf(document)) {
  served.set(part.id, part.outerHTML);
}
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, PERIOD_MS));
  if (!document.hidden) {
    const isLive = await refresh();
    document.body.classList.toggle("lost", !isLive);
    document.getElementById("lost")?.toggleAttribute("hidden", isLive);
  }
}
