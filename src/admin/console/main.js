// Shows the sign-in or the console, and goes from one to the other.

import { ApiError, apiEvents, get } from "./api.js";
import { finishSignIn, forget, hasCredential, keep } from "./credential.js";
import { signIn } from "./pages/sign-in.js";
import { sentence } from "./parts/format.js";
import { applyTheme, openShell } from "./shell.js";

let signedIn = /** @type {AbortController | undefined} */ (undefined);

applyTheme();
apiEvents.addEventListener("refused", () => {
  if (signedIn) signOut("Your credential is no longer accepted. Sign in again.");
});
finishSignIn()
  .then(() => (hasCredential() ? enter() : showSignIn("")))
  .catch((error) => showSignIn(sentence(error)));

async function enter() {
  const session = await get("/session").catch(async (error) => {
    if (error instanceof ApiError && [401, 403].includes(error.status)) await forget();
    throw error;
  });
  signedIn = new AbortController();
  openShell(session, signedIn.signal, () => signOut(""));
}

/** @param {string} why */
async function signOut(why) {
  signedIn?.abort();
  signedIn = undefined;
  const forgotten = forget();
  showSignIn(why);
  await forgotten;
}

/** @param {string} why */
function showSignIn(why) {
  signIn(why, (token) => {
    keep({ token });
    return enter();
  });
}
