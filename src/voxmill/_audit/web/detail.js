// One utterance: its findings, spectrogram and pitch, player and tokens.

const PITCH_RANGE = [50, 900]; // Hz, on a logarithmic scale
const COLOURS = [
  [10, 10, 28],
  [44, 22, 92],
  [122, 34, 122],
  [206, 66, 98],
  [250, 146, 88],
  [253, 244, 186],
];

const pitchHeight = (hertz) =>
  Math.log(hertz / PITCH_RANGE[0]) / Math.log(PITCH_RANGE[1] / PITCH_RANGE[0]);

async function paint(canvas, details) {
  const shades = new Uint8Array(await unpack(details.shades).arrayBuffer());
  const image = new ImageData(details.columns, shades.length / details.columns);
  shades.forEach((shade, at) => {
    const place = (shade / 256) * (COLOURS.length - 1);
    const [from, to] = COLOURS.slice(Math.floor(place));
    image.data.set([...from.map((c, n) => c + (to[n] - c) * (place % 1)), 255], 4 * at);
  });
  Object.assign(canvas, { width: image.width, height: image.height });
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function stretched(name, viewBox, ...paths) {
  return el(name, { viewBox, preserveAspectRatio: "none", "aria-hidden": true }, paths);
}

function pitchLine(pitch) {
  const point = (hertz, at) => `${at + 0.5},${(1 - pitchHeight(hertz)).toFixed(4)}`;
  const d = pitch.map((hz, at) => (hz ? `${pitch[at - 1] ? "L" : "M"}${point(hz, at)}` : ""));
  const paths = ["path.halo", "path"].map((name) => el(name, { d: d.join("") }));
  return stretched("svg.pitch", `0 0 ${pitch.length} 1`, paths);
}

function waveform([highs, lows]) {
  const upper = highs.map((high, at) => `${at + 0.5},${-high}`);
  const lower = lows.map((low, at) => `${at + 0.5},${-low}`).reverse();
  const d = `M${[...upper, ...lower].join("L")}Z`;
  return stretched("svg.wave", `0 -100 ${highs.length} 200`, el("path", { d }));
}

/** Return the picture and its player. The picture follows the sound, and a click on it seeks. */
function plot(id, details) {
  const canvas = el("canvas", { role: "img", "aria-label": `Spectrogram of ${id}` });
  paint(canvas, details);
  const tick = (name, height, text) => el(name, { style: { bottom: percent(height) } }, text);
  const pitchTick = (hertz) => tick("span.tick.of-pitch", pitchHeight(hertz), `${hertz} Hz`);
  const head = el("div.playhead");
  const picture = el(
    "div.picture",
    {},
    details.wave && waveform(details.wave),
    el(
      "div.spectrogram",
      {},
      canvas,
      details.pitch && pitchLine(details.pitch),
      details.ticks.map(([hertz, height]) => tick("span.tick", height, `${hertz / 1000} kHz`)),
      details.pitch && [100, 200, 400].map(pitchTick),
    ),
    head,
  );
  const time = axis(0, details.seconds, 8, " s");
  if (!details.audio) return [picture, time, el("p.aside", {}, "There is no audio to play.")];

  const audio = el("audio", { controls: "", src: details.audio, "aria-label": `Play ${id}` });
  const follow = () => {
    head.style.left = percent(Math.min(1, audio.currentTime / details.seconds));
    head.style.opacity = audio.currentTime && !audio.ended ? 1 : 0;
    if (!audio.paused) requestAnimationFrame(follow);
  };
  for (const event of ["play", "seeked", "ended"]) audio.addEventListener(event, follow);
  picture.classList.add("seekable");
  picture.addEventListener("click", ({ clientX }) => {
    const { left, width } = picture.getBoundingClientRect();
    audio.currentTime = ((clientX - left) / width) * details.seconds;
    audio.play().catch(() => {}); // it fails if the row is closed first
  });
  const cut = details.cut && el("p.aside", {}, `Only the first ${details.seconds} s are here.`);
  return [picture, time, audio, cut];
}

function changedWords(changes) {
  const part = (name, words) => words && [el(name, {}, words), " "];
  return changes.map(([written, heard]) =>
    written === heard ? `${written} ` : [part("del", written), part("ins", heard)],
  );
}

function detail(data, row) {
  const { columns } = data;
  const details = data.details[row] ?? {};
  const labelled = (label, body) => el("div.labelled", {}, el("h3", {}, label), body);
  const finding = ({ check, detail }) => {
    const isDrawnBelow = check.name === "asr" && details.changes;
    const said = isDrawnBelow ? `${detail.split(":")[0]}.` : detail;
    const advice = el("small", {}, check.advice);
    return el("li", {}, el("strong", {}, check.title), " ", said, " ", advice);
  };
  const token = (symbol) => el("span", {}, symbol === " " ? "␣" : symbol.replace(/^@(?=.)/, ""));
  const facts = [
    columns.id[row].length > WIDEST_ID && data.kind !== "row" && columns.id[row],
    columns.split?.[row] && `Split ${columns.split[row]}`,
    ...MEASURES.filter(({ key }) => columns[key]?.[row] != null).map(
      ({ key, title, unit, digits }) => `${title} ${fixed(columns[key][row], digits)} ${unit}`,
    ),
  ];
  const name = columns.speaker?.[row];
  const speaker = name && el("span.speaker", { title: name }, `Speaker ${name}`);
  const absent =
    data.kind === "audit"
      ? "This page has no picture or sound for this utterance. It holds those of a sample, and of as many flagged ones as fit and can be read."
      : "Only the first rows are drawn here. To see this one, display store[id].";
  return el(
    "div.detail",
    {},
    columns.text?.[row] && el("p.transcript", { dir: "auto" }, columns.text[row]),
    el("p.facts", {}, facts.map((fact) => fact && el("span", {}, fact)), speaker),
    data.findings.has(row) && el("ul.flags", {}, data.findings.get(row).map(finding)),
    details.shades && plot(columns.id[row], details),
    !data.details[row] && el("p.aside", {}, absent),
    details.changes &&
      labelled("Against what was heard", el("p", { dir: "auto" }, changedWords(details.changes))),
    details.tokens?.length && labelled("Tokens", el("p.tokens", {}, details.tokens.map(token))),
  );
}
