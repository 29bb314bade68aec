// Laying out an audit, a review, a store or a single row, and giving the keys their meanings.

const KEYS = [
  ["/", "search"],
  ["↑ ↓", "move"],
  ["Enter", "open"],
  ["Space", "play"],
  ["← →", "skip 2 s"],
  ["S", "speed"],
  ["C", "copy the id"],
  ["Esc", "close"],
];
const DECIDING_KEYS = [
  ["N", "next to decide"],
  ["K", "keep"],
  ["R", "reject"],
  ["E", "correct"],
  ["U", "undo"],
];
const POLL = 2000; // ms between looks for what other tabs have decided

function themeSwitch() {
  const root = document.documentElement;
  const onclick = () => {
    const dark = matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = (root.dataset.theme ?? (dark && "dark")) === "dark" ? "light" : "dark";
  };
  return el("button.plain", { onclick }, "Light / dark");
}

/** Draw what is above the table. The speakers may be many, so they come later. */
function drawOverview(node) {
  const { kind, title, notes, measures, checks } = overview;
  const charted = measures.filter(({ key }) => key !== "disagreement");
  const lists = el("div.lists", {}, checks.some((check) => check.made) && findingsByKind(overview));
  fill(
    node,
    el(
      "header",
      {},
      el("div", {}, el("small", {}, `voxmill ${kind}`), el("h1", {}, title)),
      totals(overview),
      !framed && themeSwitch(),
    ),
    notes.length &&
      el(
        "ul.notes",
        {},
        notes.map((note) => el("li", {}, note)),
      ),
    charted.length && el("div.histograms", {}, charted.map(histogram)),
    lists,
  );
  return async () => {
    const speakers = await backend.speakers();
    if (speakers.name.length > 1) lists.append(speakersCard(speakers));
  };
}

/** Return the key's name. A letter of another alphabet counts as the Latin one in its place. */
function keyOf({ key, code }) {
  if (/^\p{L}$/u.test(key) && !/^[a-z]$/i.test(key)) return code.replace("Key", "").toLowerCase();
  return key.length === 1 ? key.toLowerCase() : key;
}

function listenToKeys(table, deciding) {
  const safely = (action) => () => table.inTurn(action);
  const commands = {
    "/": () => table.search.select() || table.search.focus(),
    ArrowDown: safely(() => table.move(1)),
    ArrowUp: safely(() => table.move(-1)),
    Escape: safely(() => table.close({ focus: true })),
    s: () => table.detail?.player?.nextSpeed(),
    o: () => table.detail?.original?.toggle(),
    c: () => table.detail && copy(table.detail.node.querySelector("code.id")),
    ...(deciding && {
      n: safely(() => deciding.resume()),
      k: () => deciding.judge("keep"),
      r: () => deciding.judge("reject"),
      u: () => deciding.undo(),
      e: () => deciding.edit(),
    }),
  };
  const ofOpenRow = {
    " ": () => table.detail.player?.toggle(),
    ArrowLeft: () => table.detail.player?.skip(-2),
    ArrowRight: () => table.detail.player?.skip(2),
  };
  addEventListener("keydown", (event) => {
    const { target, repeat } = event;
    const key = keyOf(event);
    if (!target.matches("input, textarea") && deciding?.takesForText(event)) return;
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    if (target.matches("input")) {
      const leaves =
        key === "Escape" || (target === table.search && ["Enter", "ArrowDown"].includes(key));
      if (!leaves) return;
      event.preventDefault();
      target.blur();
      if (key !== "Escape") safely(() => table.move(0))();
      return;
    }
    if (target.matches("select")) {
      if (key !== "Escape" && !table.detail) return;
      if (commands[key]) target.blur();
    }
    if (target.matches("textarea")) return;
    const pressesButton = key === " " && target.matches("button:not(.opener):focus-visible");
    const command = commands[key] ?? (table.detail && !pressesButton && ofOpenRow[key]);
    if (!command) return;
    event.preventDefault();
    if (!repeat || key.startsWith("Arrow")) command(); // a key that is held must not decide on many
  });
  // Firefox would take this for a click on the row's button.
  addEventListener(
    "keyup",
    (event) =>
      event.key === " " &&
      table.detail &&
      event.target.matches(".opener") &&
      event.preventDefault(),
  );
}

/** Keep up with other tabs, and with a server's audit, which may still be running. */
function keepUp(top, table, deciding) {
  const progress = el("p.progress", { hidden: "" });
  top.after(progress);
  const show = (text) => Object.assign(progress, { hidden: !text, textContent: text ?? "" });
  const showFindings = async () => {
    const [audited, rows] = [await backend.overview(), await deciding.latestRows()];
    if (!rows) return; // until the next look
    overview = audited;
    const drawSpeakers = drawOverview(top);
    table.drawTools();
    table.update(rows, { evenIfSame: true });
    if (!table.row) inTurn(() => table.load({ start: view.from }));
    await drawSpeakers();
  };
  const look = async () => {
    const status = await deciding.refresh();
    show(status.progress);
    if (status.audited && !overview.audited) await showFindings();
  };
  const repeat = () =>
    look()
      .catch((error) => show(error.message))
      .finally(() => setTimeout(repeat, POLL));
  repeat();
}

async function showTable() {
  const top = el("div.top");
  const table = new Table(framed ? 8 : 25);
  const deciding = overview.identity ? new Deciding(table) : null;
  const keys = [...(deciding ? DECIDING_KEYS : []), ...KEYS];
  const legend = el(
    "p.keys",
    {},
    keys.map(([key, does]) => el("span", {}, el("kbd", {}, key), ` ${does}`)),
  );
  const drawSpeakers = drawOverview(top);
  view.watch(showPressed);
  const { from, open } = view;
  await table.load({ start: from });
  fill(main, top, table.node, legend, message);
  listenToKeys(table, deciding);
  if (deciding) keepUp(top, table, deciding);
  await drawSpeakers();
  if (open != null) inTurn(() => table.detail || table.goTo(open, { play: false }));
}

async function showRow() {
  const detail = new Detail((await backend.rows([0]))[0]);
  fill(main, el("section.card", {}, detail.node), message);
  await detail.load({ play: false });
}

async function openBackend() {
  const [table, details] = ["table", "details"].map(
    (id) => document.getElementById(id).textContent,
  );
  return table ? new InFile(await unpack(table).json(), JSON.parse(details)) : new OnServer();
}

const main = document.querySelector("main");
const view = new View();
addEventListener("hashchange", () => location.reload());
const backend = await openBackend();
let overview = await backend.overview();
document.body.classList.toggle("framed", framed);
fill(main, message);
(overview.kind === "row" ? showRow() : showTable()).catch((error) => interrupt(error.message));
if (window.frameElement) {
  // In a notebook, the frame grows and shrinks with what is in it.
  const fit = () => (frameElement.style.height = `${main.offsetHeight + 1}px`);
  new ResizeObserver(() => requestAnimationFrame(fit)).observe(main);
}
