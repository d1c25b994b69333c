// Changing a page while someone may be about to click on it.

const SETTLE_MS = 900;
const GAP = 16; // between cards, in pixels
const CONTROLS = "main :is(button, summary, .check)";
const settling = new WeakMap();
let pointer = { x: -1, y: -1 };

for (const type of ["pointermove", "pointerdown"]) {
  document.addEventListener(type, ({ x, y }) => (pointer = { x, y }), true);
}

/** Scrolls so that what the person is at stays where it is on the screen. A control that appears
 *  or moves all the same takes no click until they have had time to see that. */
export function steadily(change) {
  const before = new Map(controls().map((one) => [one, one.getBoundingClientRect()]));
  const anchor = anchorOf();
  const top = anchor?.getBoundingClientRect().top;
  change();
  if (anchor?.checkVisibility()) scrollOn(anchor.getBoundingClientRect().top - top);
  for (const control of controls()) {
    const [was, is] = [before.get(control), control.getBoundingClientRect()];
    if (!was || Math.abs(was.top - is.top) + Math.abs(was.left - is.left) > 2) settle(control);
  }
}

function controls() {
  return [...document.querySelectorAll(CONTROLS)].filter((one) => one.checkVisibility());
}

/** The card at the pointer, else the one that has the focus, else the first that is scrolled to. */
function anchorOf() {
  const inView = [...document.querySelectorAll("article")].filter(isInView);
  const focused = inView.find((card) => card.contains(document.activeElement));
  const card = inView.find(isAtPointer) ?? focused ?? (scrollY > 0 ? inView[0] : null);
  return card?.querySelector(".reply");
}

function isInView(card) {
  const { top, bottom } = card.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

function isAtPointer(card) {
  const { top, bottom, left, right } = card.getBoundingClientRect();
  const { x, y } = pointer;
  return x >= left && x <= right && y >= top - GAP && y <= bottom + GAP;
}

function scrollOn(distance) {
  if (Math.abs(distance) < 1) return;
  document.body.style.minHeight = `${scrollY + distance + innerHeight}px`; // a short page cannot
  scrollBy({ top: distance, behavior: "instant" });
}

function settle(control) {
  clearTimeout(settling.get(control));
  control.dataset.settling = "";
  settling.set(control, setTimeout(() => delete control.dataset.settling, SETTLE_MS));
}
