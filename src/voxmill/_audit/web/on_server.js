// The rows of a page that `voxmill review` serves, which it asks for as they are needed.

class OnServer {
  #token = new URLSearchParams(location.search).get("token");
  #last = null;

  #address(path) {
    return `${path}?${new URLSearchParams({ token: this.#token })}`;
  }

  async #ask(path, body) {
    const headers = { "Content-Type": "application/json" };
    const sent = body && { method: "POST", headers, body: JSON.stringify(body) };
    const response = await fetch(this.#address(path), sent).catch(() => null);
    if (!response || response.status === 403) {
      throw new Error(
        "The review has stopped, so nothing more can be saved. Earlier decisions are safe. " +
          "Run voxmill review again, and open the address that it prints.",
      );
    }
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }

  overview = () => this.#ask("overview");
  speakers = () => this.#ask("speakers");
  status = () => this.#ask("status");
  rows = async (rows) => rowsOf(await this.#ask("rows", rows));
  decide = ({ row }, expected, decision) => this.#ask(`decision/${row}`, { expected, decision });

  async page(query, place) {
    const { columns, ...page } = await this.#ask("page", { query, ...place });
    return { ...page, rows: rowsOf(columns) };
  }

  /** The last answer is kept, since the table asks for the next row before it is opened. */
  async details(row) {
    const asked = this.#last?.row === row ? this.#last.asked : this.#ask(`details/${row}`);
    this.#last = this.#last?.asked === asked ? null : { row, asked };
    const details = await asked;
    return { ...details, audio: details.wave && this.#address(`audio/${row}`) };
  }
}
