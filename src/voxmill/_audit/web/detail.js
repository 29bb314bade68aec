// One utterance in full: its text, file, findings, decision, player and tokens.

const NO_DETAILS = {
  audit: "This page has no picture or sound for this utterance. To hear it, use voxmill review.",
  store: "Only the first rows are drawn here. To see this one, display store[id].",
};

function changedWords(changes) {
  const part = (name, words) => words && [el(name, {}, words), " "];
  return changes.map(([written, heard]) =>
    written === heard ? `${written} ` : [part("del", written), part("ins", heard)],
  );
}

const labelled = (label, ...body) => el("div.labelled", {}, el("h3", {}, label), body);

async function copy(node) {
  getSelection().selectAllChildren(node);
  const copied = await navigator.clipboard?.writeText(node.textContent).then(
    () => true,
    () => false,
  );
  say(copied ? `Copied ${node.textContent}` : "It is selected. Copy it with the keyboard.");
}

/** A name that can be selected, with a button that copies it. */
function copyable(label, text) {
  const name = el(`code.${label.toLowerCase()}`, {}, text);
  const button = el(
    "button.link",
    { onclick: () => copy(name), "aria-label": `Copy ${label}` },
    "copy",
  );
  return el("span", {}, `${label} `, name, " ", button);
}

class Detail {
  #isClosed = false;
  #about = el("div.about");
  #sound = el("div.sound.waiting");

  constructor(row) {
    this.text = el("div.said");
    this.node = el("div.detail", {}, this.text, this.#about, this.#sound);
    this.show(row);
  }

  /** Draw all but the sound, again if the row's decision or findings have changed. */
  show(row) {
    this.row = row;
    const isCorrected = textOf(row) !== row.text;
    if (!this.text.querySelector("textarea")) {
      fill(
        this.text,
        textOf(row) && el("p.transcript", { dir: "auto" }, textOf(row)),
        isCorrected &&
          el("p.aside.was", {}, "Corrected from: ", el("bdi", {}, row.text || "no text")),
      );
    }
    const measured = overview.measures.filter(({ key }) => row[key] != null);
    const facts = [
      row.speaker && el("span.speaker", { title: row.speaker }, `Speaker ${row.speaker}`),
      row.split && el("span", {}, `Split ${row.split}`),
      measured.map(({ key, title, unit, digits }) =>
        el("span", {}, `${title} ${fixed(row[key], digits)} ${unit}`),
      ),
    ];
    const finding = (own) => {
      const { title, advice } = checkNamed(own.check);
      const isLater = verdictOf(row) === "keep" && isNew(row, own);
      const said = own.check === "asr" ? `${own.detail.split(":")[0]}.` : own.detail; // the rest is drawn
      const heading = el("strong", {}, title, isLater && " (new since it was kept)");
      return el("li", { title: own.detail }, heading, " ", said, " ", el("small", {}, advice));
    };
    const checks = isListed(row) && row.decision.findings.split(" ").filter(Boolean);
    const why = checks?.length ? ` (${checks.join(", ")})` : "";
    fill(
      this.#about,
      checks && el("p.aside", {}, `An audit listed it${why}, so it is left out until it is kept.`),
      el("p.facts", {}, copyable("Id", row.id), row.file && copyable("File", row.file)),
      el("p.facts", {}, facts),
      row.findings.length && el("ul.flags", {}, row.findings.map(finding)),
    );
  }

  /** Fetch and draw the clip, and any other that a finding compares it with. */
  async load({ play }) {
    const { row, id, findings } = this.row;
    const asked = backend.details(row);
    // A clip that the server cannot read may be judged, but not one that it never sent.
    this.hasCome = asked.then(
      () => true,
      (error) => !(error instanceof NoAnswer) || Promise.reject(error),
    );
    this.hasCome.catch(() => {});
    const details = await asked.catch((error) => ({ fault: error.message }));
    if (this.#isClosed) return;
    const token = (symbol) => el("span", {}, symbol === " " ? "␣" : symbol.replace(/^@(?=.)/, ""));
    this.player = details?.shades && new Player(id, details, "Space");
    this.#sound.classList.remove("waiting");
    fill(
      this.#sound,
      this.player?.node,
      !details && el("p.aside", {}, NO_DETAILS[overview.kind]),
      details?.fault && el("p.aside", {}, details.fault),
    );
    this.#sound.after(
      ...[
        details?.changes &&
          labelled(
            "Against what was heard",
            el("p", { dir: "auto" }, changedWords(details.changes)),
          ),
        details?.tokens?.length &&
          labelled("Tokens", el("p.tokens", {}, details.tokens.map(token))),
      ].filter(Boolean),
    );
    if (play) this.player?.play();
    const other = findings.find((finding) => finding.other != null)?.other;
    if (other == null) return;
    await this.#loadOriginal(other).catch((error) =>
      this.#sound.append(el("p.aside", {}, `Its original cannot be shown. ${error.message}`)),
    );
  }

  async #loadOriginal(number) {
    const [[row], details] = await Promise.all([backend.rows([number]), backend.details(number)]);
    if (this.#isClosed || !row) return;
    this.original = details?.shades && new Player(row.id, details, "O");
    const facts = [copyable("Original", row.id), row.split && el("span", {}, `Split ${row.split}`)];
    this.player?.node?.prepend(el("h3", {}, "The clip that you are judging"));
    this.#sound.append(
      el(
        "div.original",
        {},
        el("h3", {}, "Its original"),
        this.original?.node ?? el("p.aside", {}, details?.fault ?? NO_DETAILS.audit),
        el(
          "p.facts",
          {},
          facts,
          verdictOf(row) === "reject" && el("strong", {}, "It is rejected."),
        ),
        el("p", { dir: "auto" }, textOf(row)),
      ),
    );
  }

  close() {
    this.#isClosed = true;
    this.node.remove();
    this.player?.close();
    this.original?.close();
  }
}
