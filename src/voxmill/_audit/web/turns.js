// Running commands one after another, so that a person can type ahead, and saying how they went.
//
// A key that is typed ahead is meant for the row to which the keys before it lead. So once one of
// those fails or stalls, keys are *stale*, and do nothing, until the person has paused to read why.

const STALLED = 3000; // ms that one command may take
const TO_READ = 1000; // ms without a key, by which a warning has been read
const FADING = 4000; // ms for which good news is shown
const WAITING = "Waiting for an answer. Keys are ignored until it comes.";
const IGNORED = "Keys are ignored until you pause for a second.";

const message = el("div.message", { role: "alert" });
let lastTurn = Promise.resolve();
let turnsLeft = 0;
let staleUntil = 0;

const isIdle = () => !turnsLeft;
const showsFault = () => message.matches(".fault:not(:empty)");

/**
 * Say what a key or a click has done. A fault stays until something else is said, so what goes
 * wrong in the background is shown in its own place, and never here.
 */
function say(text, { fault = false } = {}) {
  clearTimeout(say.timer);
  message.textContent = text;
  message.classList.toggle("fault", fault);
  if (!fault) say.timer = setTimeout(() => (message.textContent = ""), FADING);
}

/** Say that a command failed, which makes stale the keys behind it. */
function interrupt(warning) {
  staleUntil = performance.now() + TO_READ;
  say(warning, { fault: true });
}

/** Run an action after the earlier ones. It is told if it `isStale`. */
function inTurn(action) {
  const asked = performance.now();
  turnsLeft++;
  lastTurn = lastTurn.then(async () => {
    const stalling = setTimeout(() => {
      interrupt(WAITING);
      staleUntil = Infinity;
    }, STALLED);
    try {
      await action({ isStale: asked < staleUntil });
    } catch (error) {
      interrupt(error.message);
    }
    clearTimeout(stalling);
    turnsLeft--;
    if (staleUntil === Infinity) staleUntil = isIdle() ? 0 : performance.now() + TO_READ;
    if (message.textContent === WAITING) say("");
  });
  return lastTurn;
}

/** Say that a stale key was passed over, after whatever led to that. */
function sayIgnored() {
  const said = message.textContent;
  if (!said.endsWith(IGNORED)) say(`${said} ${IGNORED}`.trim(), { fault: true });
}

addEventListener(
  "keydown",
  () => {
    const now = performance.now();
    if (now < staleUntil) staleUntil = Math.max(staleUntil, now + TO_READ);
  },
  { capture: true },
);
