// A browser without a window, for the conformance suite: it follows redirects and sends forms.

import { keyOf } from "./user.js";

export class Forms {
  #cookies = new Map();

  /** Sends the first form of each page, as alice, and gives the first page that has none. */
  async follow(address) {
    let body;
    for (let step = 0; step < 20; step++) {
      const headers = { cookie: [...this.#cookies.values()].join("; ") };
      const response = await fetch(address, {
        method: body ? "POST" : "GET",
        body,
        headers,
        redirect: "manual",
      });
      for (const cookie of response.headers.getSetCookie()) {
        this.#cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
      }
      const [page, location] = [await response.text(), response.headers.get("location")];
      const form = response.ok && page.match(/action="([^"]+)"><input [^>]*value="([^"]+)"/);
      if (!location && !form) return page;
      address = new URL(location ?? form[1], address);
      body = form ? new URLSearchParams({ intent: form[2], key: keyOf("alice") }) : undefined;
    }
    throw new Error(`There is no end to the pages at ${address}`);
  }
}
