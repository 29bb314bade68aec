// The scripts here are joined into one module. None of them parses markup, so text stays text.

/** Make an element. Attributes named "on…" are listeners. Children may be nested, or falsy. */
function el(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = ["svg", "path", "rect", "title"].includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(node.style, value);
    else if (value != null) node.setAttribute(key, value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

function bytesOf(binary) {
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}

/** Return the bytes that were gzipped and then written in base 64, as a Response. */
function unpack(text) {
  const bytes = Uint8Array.fromBase64?.(text) ?? bytesOf(atob(text));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip")));
}

const counted = (count) => count.toLocaleString("en");
const plural = (count, noun) => `${counted(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * share).toFixed(2)}%`;
const fixed = (value, digits) => (value == null ? "" : value.toFixed(digits).replace("-", "−"));

function duration(seconds) {
  if (seconds < 100) return `${seconds.toFixed(0)} s`;
  return seconds < 6000 ? `${(seconds / 60).toFixed(0)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** Return round numbers that cover a range, in about so many steps. */
function roundSteps(low, high, count) {
  const rough = (high - low) / count;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough * 0.999);
  const steps = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) steps.push(+(n * step).toPrecision(9));
  return steps;
}

/** Label a horizontal axis. */
function axis(low, high, count, unit = "") {
  const label = (value) => `${value}${unit}`.replace("-", "−");
  const place = (value) => ({ left: percent((value - low) / (high - low)) });
  const ticks = roundSteps(low, high, count).map((v) => el("span", { style: place(v) }, label(v)));
  return el("div.axis", { "aria-hidden": true }, ticks);
}

/** Put children in place of a node's own, as `el` takes them. */
const fill = (node, ...children) =>
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));

/** Fold a text for searching, so that case and Unicode's forms do not count. */
const folded = (text) =>
  text
    .normalize("NFKC")
    .toUpperCase()
    .toLowerCase()
    .replaceAll("ς", "σ")
    .replaceAll("i\u0307", "i");

const alphabetical = new Intl.Collator("en", { numeric: true }).compare;

const isCharacter = (event) =>
  event.key.length === 1 &&
  (event.getModifierState("AltGraph") || !(event.ctrlKey || event.metaKey));
