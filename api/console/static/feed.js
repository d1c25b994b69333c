// The live feed. Rows that are there already stay, so that what is open or focused is kept.

import { element, fetchHtml } from "./server.js";

const POLL_MS = 2000;
const feed = document.getElementById("feed");
const live = document.getElementById("live");

if (feed) {
  live.addEventListener("click", () => (live.ariaPressed = String(live.ariaPressed !== "true")));
  feed.addEventListener("toggle", ({ target }) => target.open && explain(target), true);
  setTimeout(poll, POLL_MS);
}

async function poll() {
  if (live.ariaPressed === "true" && !document.hidden) {
    const fault = document.getElementById("feed-fault");
    try {
      merge([...(await fetchHtml(feed.dataset.source)).children]);
      fault.hidden = true;
    } catch (error) {
      fault.textContent = `The feed is held up, and keeps trying. ${error.message}`;
      fault.hidden = false;
    }
  }
  setTimeout(poll, POLL_MS);
}

function merge(rows) {
  let previous = null;
  for (const row of rows) {
    const known = document.getElementById(row.id);
    if (known) known.querySelector("time").replaceWith(row.querySelector("time"));
    else if (previous) previous.after(row);
    else feed.prepend(row);
    previous = known ?? row;
  }
  const recent = new Set(rows.map((row) => row.id));
  for (const row of [...feed.children]) {
    if (!recent.has(row.id) && !row.open && !row.contains(document.activeElement)) row.remove();
  }
}

async function explain(row) {
  const place = row.querySelector(".opened");
  place.replaceChildren(element("p", "soft", "Trying the rules again…"));
  const nodes = await fetchHtml(row.dataset.explanation).then(
    (body) => body.childNodes,
    (error) => [element("p", "soft", `It cannot be explained: ${error.message}`)],
  );
  place.replaceChildren(...nodes);
}
