// The Bearer token of this tab: one that was typed in, or one from the built-in authorization
// server, by the code flow with PKCE.

/** @typedef {{ token: string, refresh?: string, renewAt?: number }} Credential */
/** @typedef {{ issuer: string, authorization_endpoint: string, client_id: string }} Server */

const CREDENTIAL = "tollhouse.credential";
const ATTEMPT = "tollhouse.attempt";
const RETRY_MS = 10_000;

/** A refresh token works once, so all requests wait for the same renewal. */
let renewal = /** @type {Promise<void> | undefined} */ (undefined);

export const hasCredential = () => held() !== null;

/** @param {Credential} credential */
export function keep(credential) {
  sessionStorage.setItem(CREDENTIAL, JSON.stringify(credential));
}

export async function bearerToken() {
  const { refresh, renewAt = Infinity } = held() ?? {};
  if (refresh && Date.now() > renewAt) {
    renewal ??= renew(refresh).finally(() => (renewal = undefined));
    await renewal;
  }
  return held()?.token;
}

export async function forget() {
  const refresh = held()?.refresh;
  sessionStorage.removeItem(CREDENTIAL);
  // It is gone from this tab even if the gateway cannot be told.
  if (refresh) await submit("revoke", { token: refresh }).catch(() => {});
}

/** @returns {Promise<Server | null>} */
export async function findServer() {
  const response = await fetch("oauth/server");
  return response.ok ? response.json() : null;
}

/** Leaves the page. @param {Server} server */
export async function beginSignIn(server) {
  if (!isSecureContext)
    throw new Error("Open the console over HTTPS, or on loopback, to sign in this way.");
  const [state, verifier] = [0, 1].map(() => base64(crypto.getRandomValues(new Uint8Array(32))));
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier));
  const attempt = { state, verifier, issuer: server.issuer, page: location.hash };
  sessionStorage.setItem(ATTEMPT, JSON.stringify(attempt));
  const query = new URLSearchParams({
    response_type: "code",
    client_id: server.client_id,
    redirect_uri: location.origin + location.pathname,
    state,
    code_challenge: base64(new Uint8Array(digest)),
    code_challenge_method: "S256",
  });
  location.assign(`${server.authorization_endpoint}?${query}`);
}

/** Takes the answer that a sign-in has left in the address, if there is one. */
export async function finishSignIn() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("state")) return;
  const attempt = JSON.parse(sessionStorage.getItem(ATTEMPT) ?? "{}");
  sessionStorage.removeItem(ATTEMPT);
  history.replaceState(null, "", location.pathname + (attempt.page ?? ""));
  if (answer.get("state") !== attempt.state || answer.get("iss") !== attempt.issuer) {
    throw new Error("That sign-in was not started in this tab. Try again.");
  }
  const code = answer.get("code");
  if (!code) throw new Error(`The sign-in was not completed (${answer.get("error")}).`);
  const response = await submit("token", {
    grant_type: "authorization_code",
    code,
    code_verifier: attempt.verifier,
    redirect_uri: location.origin + location.pathname,
  });
  const issued = await response.json();
  if (!response.ok)
    throw new Error(`The sign-in failed: ${issued.error_description ?? issued.error}`);
  keep(credentialOf(issued));
}

/** If it fails, the old token goes on being sent until the API refuses it. @param {string} refresh */
async function renew(refresh) {
  const response = await submit("token", { grant_type: "refresh_token", refresh_token: refresh });
  const issued = await response.json().catch(() => ({}));
  const credential = held();
  // Someone may have signed out meanwhile.
  if (credential?.refresh !== refresh) return;
  const renewAt = issued.error === "invalid_grant" ? undefined : Date.now() + RETRY_MS;
  keep(response.ok ? credentialOf(issued) : { ...credential, renewAt });
}

/** @param {{ access_token: string, refresh_token?: string, expires_in: number }} issued */
function credentialOf(issued) {
  const renewAt = Date.now() + issued.expires_in * 750;
  return { token: issued.access_token, refresh: issued.refresh_token, renewAt };
}

/** @param {string} endpoint @param {Record<string, string>} form */
function submit(endpoint, form) {
  return fetch(`oauth/${endpoint}`, { method: "POST", body: new URLSearchParams(form) });
}

/** @returns {Credential | null} */
function held() {
  return JSON.parse(sessionStorage.getItem(CREDENTIAL) ?? "null");
}

/** @param {Uint8Array} bytes */
function base64(bytes) {
  return btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
}
