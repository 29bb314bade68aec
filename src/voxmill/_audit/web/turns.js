// Running commands one after another, so that a person can type ahead, and saying how they went.
//
// A key that is typed ahead is meant for the row to which the keys before it lead. So once one of
// those fails or stalls, keys are *stale*, and do nothing, until the person has paused to read why.

const STALLED = 3000; // ms that one command may take
const TO_READ = 1000; // ms without a key, by which a warning has been read
const FADING = 4000; // ms for which good news is shown
const WAITING = "Waiting for an answer. Keys are ignored until it comes.";

const message = el("div.message", { role: "alert" });
const ignoring = el("span", {}, " Keys are ignored until you pause for a second.");
let lastTurn = Promise.resolve();
let turnsLeft = 0;
let staleUntil = 0;
let wasKeyDropped = false; // during the last stall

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
      [staleUntil, wasKeyDropped] = [Infinity, false];
    }, STALLED);
    try {
      await action({ isStale: asked < staleUntil });
    } catch (error) {
      interrupt(error.message);
    }
    clearTimeout(stalling);
    turnsLeft--;
    if (staleUntil === Infinity) {
      staleUntil = isIdle() && !wasKeyDropped ? 0 : performance.now() + TO_READ;
    }
    if (message.textContent === WAITING) say("");
  });
  return lastTurn;
}

/** Add to the message that a stale key was passed over, for as long as the next one would be. */
function sayIgnored() {
  message.append(ignoring);
  clearTimeout(sayIgnored.timer);
  sayIgnored.timer = setTimeout(() => ignoring.remove(), TO_READ);
}

/** Keep a stale key from everything but the browser and the search, even from a text's box. */
function dropIfStale(event) {
  const now = performance.now();
  const isTyping = isCharacter(event) || /^(Enter|Escape|Backspace|Arrow.*)$/.test(event.key);
  if (now >= staleUntil || !isTyping || event.target.matches("input")) return;
  event.preventDefault();
  event.stopPropagation();
  wasKeyDropped = true;
  if (staleUntil === Infinity) return;
  staleUntil = now + TO_READ;
  sayIgnored();
}

addEventListener("keydown", dropIfStale, { capture: true });
