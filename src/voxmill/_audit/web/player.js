// A clip's waveform, spectrogram and pitch, and playing it.

const PITCH_RANGE = [50, 900]; // Hz, on a logarithmic scale
const COLOURS = [
  [10, 10, 28],
  [44, 22, 92],
  [122, 34, 122],
  [206, 66, 98],
  [250, 146, 88],
  [253, 244, 186],
];

const PALETTE = new Uint32Array(
  Uint8Array.from({ length: 4 * 256 }, (_, at) => {
    const place = ((at >> 2) / 256) * (COLOURS.length - 1);
    const [from, to] = COLOURS.slice(Math.floor(place)).map((colour) => colour[at % 4] ?? 255);
    return from + (to - from) * (place % 1);
  }).buffer,
);
const SPEEDS = [1, 1.25, 1.5, 2];

const pitchHeight = (hertz) =>
  Math.log(hertz / PITCH_RANGE[0]) / Math.log(PITCH_RANGE[1] / PITCH_RANGE[0]);

async function paint(canvas, details) {
  const shades = new Uint8Array(await unpack(details.shades).arrayBuffer());
  const image = new ImageData(details.columns, shades.length / details.columns);
  const pixels = new Uint32Array(image.data.buffer);
  shades.forEach((shade, at) => (pixels[at] = PALETTE[shade]));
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

function pictureOf(id, details) {
  const canvas = el("canvas", { role: "img", "aria-label": `Spectrogram of ${id}` });
  paint(canvas, details);
  const tick = (name, height, text) => el(name, { style: { bottom: percent(height) } }, text);
  const pitchTick = (hertz) => tick("span.tick.of-pitch", pitchHeight(hertz), `${hertz} Hz`);
  return el(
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
  );
}

/**
 * A picture that follows its sound, and seeks on a click. It has no browser's controls, since
 * those keep the keys once they are clicked.
 */
class Player {
  static speed = SPEEDS[0];
  static #latest = null; // only one plays at a time

  constructor(id, details, key) {
    const picture = pictureOf(id, details);
    this.node = el("div.player", {}, picture, axis(0, details.seconds, 8, " s"));
    this.node.addEventListener("mousedown", (event) => event.preventDefault()); // the focus stays
    if (!details.audio) {
      const why = details.wave
        ? "It is too long for this page to hold its sound."
        : "There is no audio to play.";
      this.node.append(el("p.aside", {}, why));
      return;
    }
    this.seconds = details.seconds;
    const audio = (this.audio = el("audio", { src: details.audio, preload: "auto" }));
    const head = el("div.playhead");
    const time = el("small.time");
    const label = el("span");
    const follow = () => {
      head.style.left = percent(Math.min(1, audio.currentTime / this.seconds));
      head.style.opacity = audio.currentTime && !audio.ended ? 1 : 0;
      time.textContent = `${fixed(audio.currentTime, 1)} of ${fixed(this.seconds, 1)} s`;
      label.textContent = audio.paused || audio.error ? "Play" : "Pause";
    };
    const animate = () => {
      follow();
      if (!audio.paused && !audio.error) requestAnimationFrame(animate);
    };
    audio.addEventListener("play", animate);
    for (const event of ["pause", "seeked", "ended"]) audio.addEventListener(event, follow);
    const fault = el("p.mute");
    audio.addEventListener("error", async () => {
      const { message } = audio.error; // which blames the format, even if no server answered
      const why = (await details.whyNoSound?.()) ?? message;
      if (audio.error) fault.textContent = `Its sound cannot be played. ${why}`;
    });
    audio.addEventListener("loadstart", () => (fault.textContent = ""));
    follow();
    picture.classList.add("seekable");
    picture.append(head);
    picture.addEventListener("click", ({ clientX }) => {
      const { left, width } = picture.getBoundingClientRect();
      this.play(((clientX - left) / width) * this.seconds);
    });
    this.speedButton = el(
      "button.plain.speed",
      { onclick: () => this.nextSpeed(), title: "Speed (S)" },
      `${Player.speed}×`,
    );
    const button = el(
      "button.plain.play",
      { onclick: () => this.toggle() },
      label,
      el("kbd", {}, key),
    );
    this.node.append(el("div.transport", {}, button, this.speedButton, time, audio), fault);
  }

  play(from) {
    if (!this.audio) return;
    if (Player.#latest !== this) Player.#latest?.audio.pause();
    Player.#latest = this;
    if (this.audio.error) this.audio.load(); // it may come this time
    if (from != null) this.audio.currentTime = Math.max(0, Math.min(from, this.seconds));
    this.audio.playbackRate = Player.speed;
    this.audio.play().catch(() => {}); // it fails if the row is closed first, or before any key
  }

  toggle() {
    if (this.audio?.paused || this.audio?.error) this.play();
    else this.audio?.pause();
  }

  skip(seconds) {
    if (this.audio) this.play(this.audio.currentTime + seconds);
  }

  nextSpeed() {
    if (!this.audio) return;
    Player.speed = SPEEDS[(SPEEDS.indexOf(Player.speed) + 1) % SPEEDS.length];
    this.audio.playbackRate = Player.speed;
    this.speedButton.textContent = `${Player.speed}×`;
  }

  /** Give the sound up at once, since a browser allows only so many. */
  close() {
    this.audio?.removeAttribute("src");
    this.audio?.load();
  }
}
