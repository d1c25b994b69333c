// Talking to the server, and telling the person what came of it.

const TOAST_MS = 6000;
let toastTimer;

/** Resolves to the response, or rejects with the problem's own words.
 *  After an error that `isUncertain`, a write may yet be applied. */
export async function request(path, options = {}) {
  const headers = { ...options.headers, "X-CSRF-Token": document.body.dataset.csrf };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw Object.assign(new Error("The server did not answer."), { isUncertain: true });
  });
  if (response.status === 401) location.reload(); // which leads to the sign-in, and back here
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const { status } = response;
  const error = new Error(problem.detail ?? `The server answered ${status}.`);
  throw Object.assign(error, { status, reason: problem.reason, isUncertain: status >= 500 });
}

/** Calls a /v1 route as the page's tenant. `body` is JSON text. */
export async function write(method, path, body) {
  const { tenant } = document.body.dataset;
  // A browser resolves an id of ".." and trims a header. Either would aim the call elsewhere.
  if (new URL(path, location).pathname !== path || tenant !== tenant.trim()) {
    throw new Error("A browser cannot send this id. Use the habitus command instead.");
  }
  const headers = {
    "Content-Type": "application/json",
    "X-Tenant": String.fromCharCode(...new TextEncoder().encode(tenant)),
  };
  const response = await request(path, { method, headers, body, redirect: "error" });
  return response.status === 204 ? {} : response.json();
}

/** The server's HTML, which it has escaped already. */
export async function fetchHtml(path, options) {
  const response = await request(path, options);
  return new DOMParser().parseFromString(await response.text(), "text/html").body;
}

/** A failure stays until the next message or Escape. */
export function toast(message, failed = false) {
  const box = document.getElementById("toast");
  box.textContent = message;
  box.classList.toggle("failed", failed);
  clearTimeout(toastTimer);
  if (!failed) toastTimer = setTimeout(() => box.replaceChildren(), TOAST_MS);
}

export function element(tag, className, textContent) {
  return Object.assign(document.createElement(tag), { className, textContent });
}
