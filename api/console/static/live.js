// Refreshing a page for as long as its Live button is on.

const POLL_MS = 2000;

/** `faultId` names the notice that tells of a failure. A redrawn page has new elements. */
export function keepFresh(faultId, refresh) {
  document.addEventListener("click", ({ target }) => {
    if (target.id === "live") target.ariaPressed = String(target.ariaPressed !== "true");
  });
  setTimeout(poll, POLL_MS);

  async function poll() {
    if (document.getElementById("live").ariaPressed === "true" && !document.hidden) {
      const error = await refresh().catch((error) => error);
      const fault = document.getElementById(faultId);
      fault.hidden = !error;
      if (error) fault.textContent = `The feed is held up, and keeps trying. ${error.message}`;
    }
    setTimeout(poll, POLL_MS);
  }
}
