// What the table shows: its filters, sort and position. The address holds it, to survive a reload.

// A row must match one of the chosen values of each of these, and all of those of `only`.
const FILTERS = ["check", "speaker", "split", "decision", "only"];
const framed = window.parent !== window;

class View {
  mayChange = () => true;
  #watchers = [];
  #writes = 0;
  #isBehind = false;

  constructor() {
    const saved = new URLSearchParams(framed ? "" : location.hash.slice(1));
    const row = (name) => (/^\d{1,12}$/.test(saved.get(name)) ? Number(saved.get(name)) : null);
    this.query = {
      ...Object.fromEntries(FILTERS.map((name) => [name, saved.getAll(name)])),
      search: saved.get("search") ?? "",
      sort: saved.get("sort") ?? "", // a column's key, after "-" to descend
    };
    this.from = row("from"); // the first row of the page
    this.open = row("open"); // the row whose details are shown
    setInterval(() => {
      this.#writes = 0;
      if (this.#isBehind) this.remember();
    }, 1000);
  }

  /** Call a function now, and whenever the query changes. */
  watch(watcher) {
    this.#watchers.push(watcher);
    watcher();
  }

  has(filter, value) {
    return this.query[filter].includes(value);
  }

  toggle(filter, value) {
    const others = this.query[filter].filter((each) => each !== value);
    this.change({ [filter]: this.has(filter, value) ? others : [...others, value] });
  }

  change(changes) {
    if (this.mayChange()) this.query = { ...this.query, ...changes };
    this.#watchers.forEach((watcher) => watcher());
    this.onchange();
  }

  /** Write the address. Browsers refuse a page that does so too often. */
  remember() {
    if (framed || (this.#isBehind = ++this.#writes > 15)) return;
    const saved = new URLSearchParams();
    for (const [name, values] of Object.entries({
      ...this.query,
      from: this.from,
      open: this.open,
    })) {
      for (const value of [values].flat()) if (value || value === 0) saved.append(name, value);
    }
    history.replaceState(null, "", `#${saved}`);
  }
}

/** Turn columns into rows. */
function rowsOf(columns) {
  const names = Object.keys(columns);
  const finding = ([check, rank, detail, other]) => ({ check, rank, detail, other });
  return columns.row.map((_, at) => {
    const row = Object.fromEntries(names.map((name) => [name, columns[name][at]]));
    return { ...row, findings: row.findings.map(finding) };
  });
}

const textOf = (row) => row.decision?.text || row.text;
const verdictOf = (row) =>
  ["keep", "reject"].includes(row.decision?.decision) ? row.decision.decision : "undecided";

/** An audit wrote such a row in the file, so it is left out until it is kept. */
const isListed = (row) => row.decision?.decision === "flagged";

/** Say whether nobody has judged a row since it got this finding. */
function isNew(row, { check }) {
  const verdict = verdictOf(row);
  return (
    verdict === "undecided" ||
    (verdict === "keep" && !row.decision.findings.split(" ").includes(check))
  );
}

const sameDecision = (a, b) =>
  ["decision", "text", "findings"].every((key) => a?.[key] === b?.[key]);
