// Changing a page while someone may be about to click on it.

const SETTLE_MS = 900;
const CONTROLS = "main :is(button, summary, .check)";
const settling = new WeakMap();
let pointer = null;

for (const type of ["pointermove", "pointerdown"]) {
  document.addEventListener(type, ({ clientX, clientY }) => (pointer = [clientX, clientY]), true);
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

/** The card that is typed in, else the one under the pointer, else the first that is scrolled to. */
function anchorOf() {
  const typed = document.activeElement?.closest("textarea, input");
  const pointed = pointer && document.elementFromPoint(...pointer);
  const scrolled = scrollY > 0 ? [...document.querySelectorAll("article")] : [];
  const card = [typed, pointed, ...scrolled].map((one) => one?.closest("article")).find(isInView);
  return card?.querySelector(".reply");
}

function isInView(card) {
  const box = card?.getBoundingClientRect();
  return box && box.bottom > 0 && box.top < innerHeight;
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
