// The live feed. Rows that are there already stay, so that what is open or focused is kept.

import { keepFresh } from "./live.js";
import { element, fetchHtml } from "./server.js";

const feed = document.getElementById("feed");

if (feed) {
  feed.addEventListener("toggle", ({ target }) => target.open && explain(target), true);
  keepFresh("feed-fault", async () => merge([...(await fetchHtml(feed.dataset.source)).children]));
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
