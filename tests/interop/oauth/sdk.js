// What it takes to sign in with either generation of the official TypeScript client.

import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

export * as v2 from "@modelcontextprotocol/client";
export const v1 = { Client, StreamableHTTPClientTransport, UnauthorizedError };
export const INFO = { name: "tollhouse-interop", version: "1.0.0" };

/** An `authProvider` that keeps its registration, its tokens and where to sign in, in `held`. */
export function keptIn(held, clientMetadata) {
  return {
    redirectUrl: clientMetadata.redirect_uris[0],
    clientMetadata,
    clientInformation: () => held.client,
    saveClientInformation: (client) => (held.client = client),
    tokens: () => held.tokens,
    saveTokens: (tokens) => (held.tokens = tokens),
    codeVerifier: () => held.verifier,
    saveCodeVerifier: (verifier) => (held.verifier = verifier),
    discoveryState: () => held.discovery,
    saveDiscoveryState: (discovery) => (held.discovery = discovery),
    redirectToAuthorization: (address) => (held.authorization = address.href),
  };
}

/** `callback` is the URL that the browser was sent back to. */
export function finishAuth(sdk, transport, { searchParams }) {
  return transport.finishAuth(sdk === v1 ? searchParams.get("code") : searchParams);
}
