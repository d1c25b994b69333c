// Refreshing a page unless it has a Live button and that is off.

const POLL_MS = 2000;
const REST_RATIO = 4; // a server that is slow to answer is asked less often
const LONGEST_MS = 15000;

/** `faultId` names the notice that tells of a failure. A redrawn page has new elements. */
export function keepFresh(faultId, refresh) {
  document.addEventListener("click", ({ target }) => {
    if (target.id === "live") target.ariaPressed = String(target.ariaPressed !== "true");
  });
  let timer = setTimeout(poll, POLL_MS); // null during a refresh
  // A phone that is taken out of the pocket shows how things stand now.
  document.addEventListener("visibilitychange", () => timer && poll());

  async function poll() {
    clearTimeout(timer);
    timer = null;
    const began = performance.now();
    if (document.getElementById("live")?.ariaPressed !== "false" && !document.hidden) {
      const error = await refresh().catch((error) => error);
      const fault = document.getElementById(faultId);
      fault.hidden = !error;
      if (error?.status === 403) {
        fault.textContent = "This page is no longer kept up to date. Reload it.";
        return; // someone else has signed in, and each try would be a row of the audit trail
      }
      if (error) fault.textContent = `This page is held up, and keeps trying. ${error.message}`;
    }
    const rest = Math.min((performance.now() - began) * REST_RATIO, LONGEST_MS);
    timer = setTimeout(poll, Math.max(POLL_MS, rest));
  }
}
