// The inbox keeps itself up to date. A new card goes last, and a closed one keeps its place.

import { countDown, setClock } from "./countdown.js";
import { bodyOf, remarks } from "./forms.js";
import { keepFresh } from "./live.js";
import { fetchHtml, toast, write } from "./server.js";
import { steadily } from "./steady.js";

const MOST_WATCHED = 500;
const NOUNS = { approve: "approval", reject: "rejection" };
const inbox = document.getElementById("inbox");
const served = new WeakMap(); // each part's HTML as it came
const answers = new WeakMap(); // the latest that was given on each card
let refreshing = Promise.resolve();

if (inbox) {
  for (const part of document.querySelectorAll("#summary, #pages")) served.set(part, part.innerHTML);
  cards().forEach(adopt);
  setClock(document.getElementById("now").value);
  countDown();
  setInterval(countDown, 500);
  keepFresh("inbox-fault", refresh);
  inbox.addEventListener("submit", submit);
  inbox.addEventListener("click", ({ target }) => {
    const card = target.closest("article");
    if (target.id === "clear") clearClosed();
    else if (target.matches(".again")) send(card, answers.get(card));
  });
}

function cards() {
  return [...inbox.querySelectorAll("article")];
}

function isClosed(card) {
  return card.hasAttribute("data-closed");
}

function adopt(card) {
  for (const part of card.querySelectorAll("[data-part]")) served.set(part, part.innerHTML);
  const kept = JSON.parse(sessionStorage.getItem(keyOf(card)));
  if (kept) sayUncertain(card, hold(card, kept));
}

// Answering

function submit(event) {
  event.preventDefault();
  const card = event.target.closest("article");
  if (isClosed(card) || answers.get(card)?.isOnItsWay) return;
  const { route, done } = { ...event.target.dataset, ...event.submitter?.dataset };
  const comment = card.querySelector("textarea")?.value.trim();
  const body = { ...bodyOf(event.target, event.submitter), ...(comment && { comment }) };
  send(card, { route, done, body });
}

async function send(card, answer) {
  hold(card, answer);
  steadily(() => say(card, `Sending your ${nounOf(answer)}…`, "info"));
  let response;
  try {
    response = await write("POST", answer.route, JSON.stringify(answer.body));
  } catch (error) {
    if (!error.isUncertain) await tellOfRefusal(card, answer, error);
    else if (answer.isOnItsWay) steadily(() => sayUncertain(card, answer));
    return;
  }
  answer.isTaken = true;
  const isFresh = await refresh().then(() => true, () => false);
  const isNews = response.result === "repeated" || !isFresh; // else the card says it
  const said = [answer.done ?? (isNews ? response.message : ""), ...remarks(response)].join(" ").trim();
  if (answer.done) toast(said);
  conclude(card, answer, said, "good");
}

async function tellOfRefusal(card, answer, error) {
  await refresh().catch(() => {});
  if (isClosed(card) && card.querySelector("[data-part=result] p")) return conclude(card, answer, "");
  const isLate = error.reason === "unknown_request";
  const said = isLate ? "Too late: there is no such open question any more." : error.message;
  toast(said, true);
  conclude(card, answer, said, "warn");
}

function conclude(card, answer, text, tone) {
  if (answers.get(card) !== answer) return;
  steadily(() => {
    release(card, answer);
    say(card, text, tone);
  });
}

/** Until it is known what became of it, also after a reload, the card takes no other answer. */
function hold(card, answer) {
  answers.set(card, Object.assign(answer, { isOnItsWay: true }));
  sessionStorage.setItem(keyOf(card), JSON.stringify(answer));
  card.dataset.sending = "";
  return answer;
}

function release(card, answer) {
  if (!answer.isOnItsWay) return;
  answer.isOnItsWay = false;
  sessionStorage.removeItem(keyOf(card));
  delete card.dataset.sending;
  if (!answer.isTaken) return;
  const comment = card.querySelector("textarea");
  if (comment && comment.value.trim() === answer.body.comment) comment.value = "";
  for (const person of card.querySelectorAll("[name=decided_by]")) person.value = "";
}

function keyOf(card) {
  return `habitus-answer-${inbox.dataset.viewer}-${card.id}`;
}

function nounOf({ body }) {
  return NOUNS[body.choice] ?? "answer";
}

function sayUncertain(card, answer) {
  const text = `Your ${nounOf(answer)} is on its way, and habitus has not confirmed it. It may still be applied: this card will say so.`;
  say(card, text, "warn", true);
}

function say(card, text, tone = "", offersAgain = false) {
  const note = card.querySelector(".note");
  keepingFocus(card, () => {
    note.className = `notice note ${tone}`;
    note.hidden = !text;
    note.firstElementChild.textContent = text;
    note.querySelector(".again").hidden = !offersAgain;
  });
}

// Keeping up to date

/** One at a time, so that an older state never replaces a newer. */
function refresh() {
  return (refreshing = refreshing.catch(() => {}).then(fetchCards));
}

async function fetchCards() {
  const watching = cards().filter((card) => !isClosed(card) || answers.get(card)?.isOnItsWay);
  const asked = new Map(watching.slice(0, MOST_WATCHED).map((card) => [card, answers.get(card)]));
  const watched = [...asked].map(([card, answer]) => ({
    ...JSON.parse(card.dataset.place),
    sent: answer?.body.choice && { choice: answer.body.choice, decided_by: answer.body.decided_by },
  }));
  const fresh = await fetchHtml(inbox.dataset.source, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ watched }),
  });
  setClock(fresh.querySelector("#now").value);
  steadily(() => {
    for (const [card, answer] of asked) update(card, fresh.querySelector(`#${card.id}`), answer);
    for (const card of fresh.querySelectorAll("article:not([data-closed])")) {
      if (document.getElementById(card.id)) continue;
      document.getElementById(card.parentElement.id).append(card);
      adopt(card);
    }
    for (const id of ["summary", "pages"]) swap(document.getElementById(id), fresh.querySelector(`#${id}`));
    document.getElementById("count").replaceWith(fresh.querySelector("#count"));
    countDown();
  });
}

/** `answer` is the one that the server was asked about. With no `fresh`, there is no record. */
function update(card, fresh, answer) {
  const reply = card.querySelector(".reply");
  const { height } = card.getBoundingClientRect();
  const closes = !fresh || isClosed(fresh);
  keepingFocus(card, () => {
    for (const part of fresh?.querySelectorAll("[data-part]") ?? []) {
      swap(card.querySelector(`[data-part=${part.dataset.part}]`), part);
    }
    const isCounted = fresh?.hasAttribute("data-counted");
    if (answer?.isOnItsWay && (closes || isCounted)) {
      answer.isTaken ||= isCounted;
      release(card, answer);
      say(card, fresh ? "" : "This is closed now, by your answer or by another.", "info");
    } else if (closes && !answers.get(card)?.isTaken && !answers.get(card)?.isOnItsWay) {
      say(card, fresh ? "" : "This is closed: it was answered elsewhere, or its time ran out.", "info");
    }
    if (closes) close(card);
  });
  const lost = height - card.getBoundingClientRect().height;
  if (lost > 0) reply.style.minHeight = `${reply.getBoundingClientRect().height + lost}px`;
}

function swap(part, fresh) {
  if (!part || served.get(part) === fresh.innerHTML) return;
  served.set(part, fresh.innerHTML);
  for (const field of part.querySelectorAll("textarea, select")) {
    const twin = fresh.querySelector(`[name="${field.name}"]`);
    if (twin && field.options) twin.value = field.value;
    else twin?.replaceWith(field); // with its text, its caret and what can be undone
  }
  part.replaceChildren(...fresh.childNodes);
}

/** A comment that was not sent stays, to be copied. */
function close(card) {
  card.dataset.closed = "";
  const comment = card.querySelector("textarea");
  if (!comment) return;
  comment.readOnly = true;
  comment.parentElement.hidden = !comment.value;
}

/** If its control is gone, the focus goes to the card's own message, and never to a button. */
function keepingFocus(card, change) {
  const focused = document.activeElement;
  const isHere = card.contains(focused);
  change();
  if (!isHere) return;
  const same = focused.isConnected ? focused : card.querySelector(`select[name="${focused.name}"]`);
  const next = same?.checkVisibility() && !same.disabled ? same : card.querySelector(".status");
  if (next !== document.activeElement) next.focus({ preventScroll: true });
}

function clearClosed() {
  steadily(() => {
    for (const card of cards().filter(isClosed)) card.remove();
    document.body.style.minHeight = "";
  });
  document.getElementById("main").focus({ preventScroll: true });
}
