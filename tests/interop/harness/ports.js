// For the programs that cannot be told to pick a port, or that must come back on the same one.

import { randomInt } from "node:crypto";
import net from "node:net";

const given = new Set();

/** A free port, below those that the system hands out, so that no connection takes it meanwhile. */
export async function freePort() {
  for (;;) {
    const port = randomInt(10_000, 30_000);
    const server = net.createServer();
    const isFree = await new Promise((resolve) => {
      server.once("error", () => resolve(false));
      server.listen(port, "127.0.0.1", () => server.close(() => resolve(true)));
    });
    if (isFree && !given.has(port)) {
      given.add(port);
      return port;
    }
  }
}
