// The time that is left, by the server's clock: the browser's may be wrong.

const UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
const SOON_SECONDS = 600;
let ahead = 0;

export function setClock(serverTime) {
  ahead = serverTime - Date.now();
}

export function countDown() {
  for (const time of document.querySelectorAll("time.left")) {
    const seconds = Math.ceil((Date.parse(time.dateTime) - Date.now() - ahead) / 1000);
    const text = seconds > 0 ? `${inTwoUnits(seconds)} left` : "Time is up";
    if (time.textContent !== text) time.textContent = text;
    time.classList.toggle("soon", seconds < SOON_SECONDS);
  }
}

function inTwoUnits(seconds) {
  const first = UNITS.findIndex(([size]) => seconds >= size);
  const words = UNITS.map(([size, unit], at) => {
    return `${Math.floor((at ? seconds % UNITS[at - 1][0] : seconds) / size)} ${unit}`;
  });
  return words.slice(first, first + 2).join(" ");
}
