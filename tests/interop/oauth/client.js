// The official client, knowing only the endpoint: `node client.js URL 1|2 TOOL...`. It signs in as
// alice whenever it is challenged, calls each tool, and prints what happened as JSON. It is a program
// of its own because Node reads the authorities to trust when it starts.

import { Forms } from "../sign-in/forms.js";
import { INFO, finishAuth, keptIn, v1, v2 } from "./sdk.js";

const [url, version, ...tools] = process.argv.slice(2);
const sdk = version === "2" ? v2 : v1;

/** Nothing listens there: the browser below stops when it is sent to it. */
const CALLBACK = "http://127.0.0.1/callback";

const held = {};
const report = { statuses: [], authorizations: [], results: [] };

const authProvider = keptIn(held, {
  client_name: INFO.name,
  redirect_uris: [CALLBACK],
  token_endpoint_auth_method: "none",
  grant_types: ["authorization_code"],
  response_types: ["code"],
});

let transport;
const client = await authorized(connect);
for (const name of tools) {
  const { content } = await authorized(() =>
    client.callTool({ name, arguments: { message: "hello", a: 2, b: 3 } }),
  );
  report.results.push(content[0].text);
}
await client.close();
console.log(JSON.stringify({ ...report, tokens: held.tokens }));

async function connect() {
  transport = new sdk.StreamableHTTPClientTransport(new URL(url), {
    authProvider,
    async fetch(address, init) {
      const response = await fetch(address, init);
      if (String(address) === url) report.statuses.push(response.status);
      return response;
    },
  });
  const connected = new sdk.Client(INFO, { versionNegotiation: { mode: "auto" } });
  await connected.connect(transport);
  return connected;
}

/** Runs `step`, and once more if it sent the user to sign in. */
async function authorized(step) {
  try {
    return await step();
  } catch (error) {
    if (!(error instanceof sdk.UnauthorizedError)) throw error;
    const address = new URL(held.authorization);
    report.authorizations.push(Object.fromEntries(address.searchParams));
    await finishAuth(sdk, transport, await browse(address));
    return step();
  }
}

/** Follows redirects and submits forms as a browser would, and returns the callback's URL. */
async function browse(address) {
  const forms = new Forms();
  let body;
  while (!address.href.startsWith(CALLBACK)) {
    const { response, page, location } = await forms.open(address, body);
    const prompt = page.match(/name="prompt" value="(\w+)"/)?.[1];
    if (!location && !prompt) throw new Error(`${address} gave ${response.status}: ${page}`);
    address = new URL(location ?? address, address);
    body = prompt && new URLSearchParams({ prompt, login: "alice", password: "any" });
  }
  return address;
}
