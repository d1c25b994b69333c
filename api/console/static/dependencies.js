// The Dependencies and Deliveries pages. A refresh replaces only what has changed, so focus and
// clicks are kept.

import { keepFresh } from "./live.js";
import { fetchHtml } from "./server.js";

if (document.getElementById("board")) keepFresh("board-fault", refresh);

// While capturing, so that the form has its route before it is sent.
document.addEventListener("submit", aim, true);

function aim({ target: form }) {
  if (form.id !== "pause-any") return;
  form.dataset.path = `/v1/dependencies/${encodeURIComponent(form.plugin.value.toWellFormed())}/pause`;
}

async function refresh() {
  const board = document.getElementById("board");
  const fresh = (await fetchHtml(board.dataset.source)).querySelector("#board");
  // A change that was made meanwhile has drawn the page anew, or is about to.
  if (!board.isConnected || document.querySelector("dialog[open], [aria-busy]")) return;
  if (board.querySelector("#figures")?.open) fresh.querySelector("#figures")?.setAttribute("open", "");
  const focused = document.activeElement;
  update(board, fresh);
  if (focused.isConnected) return;
  const twin = [...document.querySelectorAll("#board :is(a, button)")].find((one) => one.isEqualNode(focused));
  (twin ?? document.getElementById("main")).focus({ preventScroll: true });
}

/** Attributes are never copied, so no button turns into another plugin's. */
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  const parts = [...fresh.childNodes];
  if (parts.length !== old.childNodes.length || !old.cloneNode().isEqualNode(fresh.cloneNode())) {
    old.replaceWith(fresh);
  } else {
    [...old.childNodes].forEach((part, place) => update(part, parts[place]));
  }
}
