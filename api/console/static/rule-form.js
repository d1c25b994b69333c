// The rule form. Any change withdraws the review, and with it the button that saves.

import { element, fetchHtml } from "./server.js";

const form = document.getElementById("rule-form");
const review = document.getElementById("review");
let edition = 0; // an answer about an earlier one is dropped

if (form) {
  showFittingFields();
  form.addEventListener("input", () => {
    showFittingFields();
    show(null);
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    check();
  });
  review.addEventListener("change", backtest);
}

function showFittingFields() {
  for (const fields of form.querySelectorAll("[data-type]")) {
    fields.hidden = fields.disabled = fields.dataset.type !== form.elements.rule_type.value;
  }
  for (const fields of form.querySelectorAll("[data-except]")) {
    fields.hidden = fields.disabled = fields.dataset.except === form.elements.rule_type.value;
  }
  for (const fields of form.querySelectorAll("[data-scopes]")) {
    fields.hidden = fields.disabled = !fields.dataset.scopes.includes(form.elements.scope.value);
  }
}

function show(nodes) {
  edition += 1;
  review.replaceChildren(...(nodes ?? []));
  document.getElementById("unreviewed").hidden = nodes !== null;
}

function post(path) {
  return fetchHtml(path, { method: "POST", body: new URLSearchParams(new FormData(form)) });
}

async function check() {
  clearFaults();
  show([element("p", "soft", "Checking…")]);
  const mine = edition;
  const answer = await post(form.dataset.review).catch((error) => error);
  if (mine !== edition) return;
  if (answer instanceof Error) return showFaults(answer.message);
  show(answer.childNodes);
  document.getElementById("review-title").focus();
  backtest();
}

async function backtest() {
  const result = document.getElementById("backtest");
  const period = document.getElementById("since");
  const since = period.value;
  result.replaceChildren(element("p", "soft", "Playing past events…"));
  const nodes = await post(`${form.dataset.backtest}&since=${since}`).then(
    (body) => body.childNodes,
    (error) => [element("p", "notice warn", error.message)],
  );
  if (since === period.value) result.replaceChildren(...nodes);
}

/** The server names each fault by its field's path. */
function showFaults(detail) {
  const notice = element("p", "notice bad", detail);
  notice.role = "alert";
  show([notice]);
  for (const fault of detail.split(/; (?=[\w.]+: )/)) {
    const [, path, words] = fault.match(/^([\w.]+): (.*)/s) ?? [];
    const field = path && fieldAt(path);
    if (!field || field.ariaInvalid) continue;
    field.closest("label").append(element("small", "fault", words));
    field.closest("details")?.setAttribute("open", "");
    field.ariaInvalid = "true";
  }
  (form.querySelector("[aria-invalid]") ?? document.getElementById("review-title")).focus();
}

function fieldAt(path) {
  const fields = [...form.querySelectorAll("[name]:enabled")];
  const within = fields.filter(({ name }) => name.startsWith(`${path}.`));
  const around = fields.find(({ name }) => `${path}.`.startsWith(`${name}.`));
  return around ?? within.find(({ value }) => !value) ?? within[0];
}

function clearFaults() {
  for (const note of form.querySelectorAll(".fault")) note.remove();
  for (const field of form.querySelectorAll("[aria-invalid]")) field.ariaInvalid = null;
}
