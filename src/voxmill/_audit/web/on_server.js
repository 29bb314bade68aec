// The rows of a page that `voxmill review` serves, which it asks for as they are needed.

class NoAnswer extends Error {
  message =
    "The review does not answer. Try again, or if it has stopped, run voxmill review again and " +
    "open the address that it prints. Earlier decisions are safe.";
}

class OnServer {
  #token = new URLSearchParams(location.search).get("token");
  #last = null;

  #address(path) {
    return `${path}?${new URLSearchParams({ token: this.#token })}`;
  }

  async #request(path, body) {
    const headers = { "Content-Type": "application/json" };
    const sent = body && { method: "POST", headers, body: JSON.stringify(body) };
    const response = await fetch(this.#address(path), sent).catch(() => null);
    if (!response || [403, 410].includes(response.status)) {
      throw new NoAnswer();
    }
    if (!response.ok) throw new Error(await response.text());
    return response;
  }

  async #ask(path, body) {
    const response = await this.#request(path, body);
    return response.json().catch(() => Promise.reject(new NoAnswer())); // it was cut off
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
    const ask = () => this.#ask(`details/${row}`);
    const isKept = this.#last?.row === row;
    const asked = isKept ? this.#last.asked.catch(ask) : ask();
    this.#last = isKept ? null : { row, asked };
    const details = await asked;
    const whyNoSound = () =>
      this.#request(`audio/${row}`).then(
        () => null,
        (error) => error.message,
      );
    return { ...details, audio: details.wave && this.#address(`audio/${row}`), whyNoSound };
  }
}
