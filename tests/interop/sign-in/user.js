// A person at a browser. With SCREENSHOTS set to a folder, each page of the gateway is saved there.

import { createHash } from "node:crypto";
import path from "node:path";

export const keyOf = (name) => `the-long-and-secret-key-of-${name}`;

export function keyEntry(user, groups = []) {
  return { user, groups, sha256: createHash("sha256").update(keyOf(user)).digest("hex") };
}

export class User {
  /** What the browser had to say against a page, such as a breach of its content policy. */
  complaints = [];

  /** `way` is `key` or `provider`. At the hub the user is `NAME-at-hub`. */
  static async at(browser, name, way) {
    const user = Object.assign(new User(), { name, way });
    user.page = await (
      await browser.newContext({ viewport: { width: 760, height: 640 } })
    ).newPage();
    user.page.on("console", (message) => {
      if (/Content Security Policy/.test(message.text())) user.complaints.push(message.text());
    });
    return user;
  }

  /** Follows a client's authorization request, up to where the browser is sent back to it. */
  async allow(url) {
    await this.page.goto(url);
    const isSignedIn = await this.page.getByText("Signed in as").isVisible();
    await this.look(`consent-${isSignedIn ? "signed-in" : this.way}`);
    await (isSignedIn ? this.press("Allow") : this.signIn("Sign in and allow"));
  }

  async connect(url) {
    await this.page.goto(url);
    await this.look("connect");
    await this.press("Connect");
    await this.logIn("Hub", `${this.name}-at-hub`);
    await this.page.getByRole("heading", { name: "account is connected" }).waitFor();
    await this.look("connected");
  }

  async signIn(button) {
    if (this.way === "key") await this.page.getByLabel("Your API key").fill(keyOf(this.name));
    await this.press(button);
    if (this.way === "provider") await this.logIn("Company", this.name);
  }

  async logIn(provider, login) {
    await this.page.getByLabel(`${provider} login`).fill(login);
    await this.press("Continue");
  }

  /** Resolves when the next page is there. */
  async press(name, within = this.page) {
    const loaded = this.page.waitForEvent("load");
    await within.getByRole("button", { name, exact: true }).click();
    await loaded;
  }

  async look(name) {
    const folder = process.env.SCREENSHOTS;
    if (folder)
      await this.page.screenshot({ path: path.join(folder, `${name}.png`), fullPage: true });
  }
}
