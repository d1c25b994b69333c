// A button or form with `data-path` calls that /v1 route, and then the page is drawn anew.

import "./dependencies.js";
import "./feed.js";
import "./inbox.js";
import "./rule-form.js";
import { bodyOf, remarks } from "./forms.js";
import { fetchHtml, toast, write } from "./server.js";

const CARRIED_TOAST = "habitus-toast";

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.path) act(button, button.dataset.body);
  else if (button?.hasAttribute("aria-controls")) toggleEditor(button);
});

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.path) return;
  event.preventDefault();
  act(event.target, JSON.stringify(bodyOf(event.target, event.submitter)));
});

document.addEventListener("keydown", ({ key, target }) => {
  if (key !== "Escape") return;
  toast("");
  const editor = target.closest(".editor");
  if (editor) toggleEditor(document.querySelector(`[aria-controls="${editor.id}"]`));
});

toast(sessionStorage.getItem(CARRIED_TOAST) ?? "");
sessionStorage.removeItem(CARRIED_TOAST);

async function act(source, body) {
  const { method, path, done, confirm, then } = source.dataset;
  if (source.ariaBusy || (confirm && !(await confirmed(source)))) return;
  source.ariaBusy = "true";
  let answer;
  try {
    answer = await write(method, path, body);
  } catch (error) {
    source.ariaBusy = null;
    return toast(error.message, true);
  }
  if (answer.letter_id && answer.outcome !== "applied") {
    source.ariaBusy = null;
    return toast(answer.detail || "It had been applied already.", answer.outcome !== "repeat");
  }
  const message = [done, ...remarks(answer)].join(" ");
  if (then) {
    sessionStorage.setItem(CARRIED_TOAST, message);
    return location.assign(`${then}&id=${encodeURIComponent(answer.id)}`);
  }
  await redraw(source).then(
    () => toast(message),
    () => toast(`${message} Reload the page to see it.`),
  );
}

function confirmed(button) {
  const dialog = document.getElementById("confirm");
  dialog.querySelector("h2").textContent = button.dataset.confirm;
  dialog.querySelector("p").textContent = button.dataset.warning;
  dialog.querySelector("[value=yes]").textContent = button.dataset.verb ?? button.textContent;
  dialog.showModal();
  // Not `close`: it fires late, and could be taken as the answer to the next confirmation.
  return new Promise((resolve) => {
    dialog.onsubmit = ({ submitter }) => resolve(submitter.value === "yes");
    dialog.oncancel = () => resolve(false);
  });
}

/** Focus returns to the same route's control. It never lands on another thing's button, where
 *  a second Enter would answer a question that nobody has read. */
async function redraw(source) {
  const fresh = await fetchHtml(location.href);
  document.getElementById("frame").replaceWith(fresh.querySelector("#frame"));
  const { method, path } = source.dataset;
  const same = `button[data-method="${method}"][data-path="${CSS.escape(path)}"]`;
  const candidates = document.querySelectorAll(same);
  const next = candidates.length === 1 ? candidates[0] : document.getElementById("main");
  next.focus({ preventScroll: true });
}

function toggleEditor(button) {
  const editor = document.getElementById(button.getAttribute("aria-controls"));
  editor.hidden = !editor.hidden;
  button.ariaExpanded = String(!editor.hidden);
  (editor.hidden ? button : editor.querySelector("input")).focus();
}
