// The rows of a page that is one file. It answers as a server would, and the browser keeps decisions.

const FORMULA = /^'*[-=+@\t\r]/; // which a spreadsheet would run, but for an apostrophe in front

class InFile {
  #data;
  #details;
  #rows;
  #byNumber;
  #decisions = new Map();
  #version = 0;
  #folded = new Map();

  constructor(data, details) {
    [this.#data, this.#details, this.#rows] = [data, details, rowsOf(data.columns)];
    this.#byNumber = new Map(this.#rows.map((row) => [row.row, row]));
    for (const row of this.#rows) row.hasSound = Boolean(details[row.row]?.audio);
    if (!data.identity) return;
    this.#readDecisions();
    addEventListener("storage", () => this.#readDecisions()); // which another tab has changed
  }

  async overview() {
    const { columns, speakers, decisions, guarded, marks, count, ...overview } = this.#data;
    const notes = [...overview.notes];
    const sounds = this.#rows.filter((row) => row.hasSound);
    if (this.#rows.length < count) {
      const listed = `${counted(this.#rows.length)} of the ${counted(count)} utterances`;
      notes.push(`This page lists and searches only ${listed}, the flagged ones first.`);
    }
    if (overview.kind === "audit" && sounds.length < count) {
      const flagged = overview.flagged - sounds.filter((row) => row.findings.length).length;
      notes.push(
        `This page has no sound for ${counted(count - sounds.length)} of ${plural(count, "clip")}, ` +
          `${counted(flagged)} of them flagged. To hear every clip, run: ` +
          "voxmill review CORPUS --save decisions.csv",
      );
    }
    return { ...overview, notes, lacksSounds: sounds.length < count };
  }

  speakers = async () => this.#data.speakers;
  details = async (row) => this.#details[row] ?? null;
  rows = async (rows) => rows.map((row) => this.#byNumber.get(row)).map((row) => row && { ...row });

  async status() {
    const count = (test) => this.#rows.reduce((sum, row) => sum + test(row), 0);
    const names = ["undecided", "keep", "reject", "corrected", "new"];
    const tally = Object.fromEntries(names.map((name) => [name, count(TESTS[name])]));
    return { version: this.#version, tally };
  }

  async page(query, { count, start, before, after }) {
    const ordered = this.#ordered(query);
    const matches = this.#matcher(query);
    const anchor = ordered.findIndex((row) => row.row === (start ?? before ?? after));
    const matching = ordered.filter(matches);
    let first = ordered.slice(0, Math.max(0, anchor + (after != null))).filter(matches).length;
    if (before != null) first = Math.max(0, first - count);
    if (start === "undecided") first = Math.max(0, matching.findIndex(TESTS.unsettled));
    const rows = matching.slice(first, first + count).map((row) => ({ ...row }));
    return { first, total: matching.length, rows };
  }

  #ordered({ sort, check }) {
    const key = sort.replace(/^-/, "");
    const way = sort.startsWith("-") ? -1 : 1;
    const rank = (row) => row.findings.find((each) => each.check === check[0])?.rank;
    const own = { findings: (row) => row.findings.length, "": check.length === 1 ? rank : () => 0 };
    const value = Object.hasOwn(own, key) ? own[key] : (row) => row[key];
    const order = ["id", "speaker", "text"].includes(key) ? alphabetical : (a, b) => a - b;
    const unknown = (row) => value(row) == null;
    return this.#rows.toSorted(
      (a, b) => unknown(a) - unknown(b) || way * order(value(a), value(b)) || 0,
    );
  }

  #matcher({ check, speaker, split, decision, only, search }) {
    const anyOf = (values, test) => !values.length || values.some(test);
    const found = this.#searcher(search);
    return (row) =>
      anyOf(check, (name) => row.findings.some((each) => each.check === name)) &&
      anyOf(speaker, (name) => row.speaker === name) &&
      anyOf(split, (name) => row.split === name) &&
      anyOf(decision, (name) => TESTS[name]?.(row)) &&
      only.every((name) => TESTS[name]?.(row)) &&
      found(row);
  }

  /** Look for words in the texts, or for a whole id. If that finds nothing, try ids and files. */
  #searcher(search) {
    const phrase = folded(search).trim();
    if (!phrase) return () => true;
    const words = phrase.split(/\s+/);
    const fold = (text) => this.#folded.get(text) ?? this.#folded.set(text, folded(text)).get(text);
    const inText = (row) =>
      fold(row.id) === phrase || words.every((word) => fold(textOf(row)).includes(word));
    const inName = (row) => fold(row.id).includes(phrase) || fold(row.file).includes(phrase);
    return this.#rows.some(inText) ? inText : inName;
  }

  async decide({ id }, expected, decision) {
    const key = this.#key(id);
    const now = this.#saved(id);
    if (!sameDecision(now, expected)) return { saved: false, decision: now };
    try {
      localStorage.setItem(key, JSON.stringify({ replaces: this.#given(id), decision }));
    } catch {
      throw new Error("This browser does not let the page keep decisions. Use voxmill review.");
    }
    this.#readDecisions();
    return { saved: true, decision };
  }

  #key(id) {
    return `voxmill/${this.#data.identity}/${id}`;
  }

  #given(id) {
    return Object.hasOwn(this.#data.decisions, id) ? this.#data.decisions[id] : null;
  }

  /** Return the browser's decision, unless the page came with a later one. */
  #saved(id) {
    const own = JSON.parse(this.#storage().getItem?.(this.#key(id)) ?? "null");
    return own && sameDecision(own.replaces, this.#given(id)) ? own.decision : this.#given(id);
  }

  #storage() {
    try {
      return localStorage;
    } catch {
      return {}; // in a sandbox
    }
  }

  #readDecisions() {
    const prefix = this.#key("");
    const keys = Object.keys(this.#storage()).filter((key) => key.startsWith(prefix));
    const ids = [
      ...Object.keys(this.#data.decisions),
      ...keys.sort().map((key) => key.slice(prefix.length)),
    ];
    this.#decisions = new Map(ids.map((id) => [id, this.#saved(id)]).filter(([, own]) => own));
    for (const row of this.#rows)
      row.decision = (!row.repeats && this.#decisions.get(row.id)) || null;
    this.#version++;
  }

  /** Save the decisions as the file that `voxmill review` writes. */
  download() {
    const guarded = new Set(this.#data.guarded);
    const cell = (text, guard = FORMULA.test(text)) => {
      const safe = guard ? `'${text}` : text;
      return /[",\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
    };
    const marks = new Map(Object.entries(this.#data.marks));
    const idCell = (id) => (marks.has(id) ? cell(id + marks.get(id)) : cell(id, guarded.has(id)));
    const line = ([id, { decision, text, findings }]) =>
      `${idCell(id)},${decision},${cell(text)},${cell(findings)}\r\n`;
    const lines = ["\ufeffid,decision,text,findings\r\n", ...[...this.#decisions].map(line)];
    const href = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
    el("a", { href, download: "decisions.csv" }).click();
  }
}

const TESTS = {
  __proto__: null,
  undecided: (row) => verdictOf(row) === "undecided",
  keep: (row) => verdictOf(row) === "keep",
  reject: (row) => verdictOf(row) === "reject",
  corrected: (row) => Boolean(row.decision?.text),
  flagged: (row) => row.findings.length > 0,
  new: (row) => isListed(row) || row.findings.some((finding) => isNew(row, finding)),
  unsettled: (row) => TESTS.undecided(row) || TESTS.new(row),
  playable: (row) => row.hasSound,
};
