// Bare requests, each on a connection of its own, for tests that count what happens to every one.

import http from "node:http";
import { text } from "node:stream/consumers";

const MODERN = "2026-07-28";
const LEGACY = "2025-11-25";

let lastId = 0;

/**
 * `send(method, params)` gives `{result, headers}`, or `{fault, headers}` if no result came.
 * A legacy caller has a session.
 */
export async function caller(era, url, headers = {}) {
  if (era === "modern") {
    const _meta = {
      "io.modelcontextprotocol/protocolVersion": MODERN,
      "io.modelcontextprotocol/clientCapabilities": {},
    };
    return (method, params = {}) => {
      const mirrored = { "mcp-method": method, ...(params.name && { "mcp-name": params.name }) };
      const all = { ...headers, ...mirrored, "mcp-protocol-version": MODERN };
      return post(url, all, { id: ++lastId, method, params: { ...params, _meta } });
    };
  }
  const clientInfo = { name: "tollhouse-interop", version: "1.0.0" };
  const params = { protocolVersion: LEGACY, capabilities: {}, clientInfo };
  const opened = await post(url, headers, { id: ++lastId, method: "initialize", params });
  if (opened.fault) throw new Error(opened.fault);
  const session = opened.headers["mcp-session-id"];
  const all = { ...headers, "mcp-session-id": session, "mcp-protocol-version": LEGACY };
  await post(url, all, { method: "notifications/initialized" });
  return (method, sent = {}) => post(url, all, { id: ++lastId, method, params: sent });
}

async function post(url, more, message) {
  const accept = "application/json, text/event-stream";
  const options = {
    method: "POST",
    agent: false,
    headers: { "content-type": "application/json", accept, ...more },
    signal: AbortSignal.timeout(30_000),
  };
  let headers = {};
  try {
    const response = await new Promise((resolve, reject) => {
      const body = JSON.stringify({ jsonrpc: "2.0", ...message });
      http.request(url, options, resolve).on("error", reject).end(body);
    });
    ({ headers } = response);
    const body = await text(response);
    const last = body.split("\n").findLast((line) => /^(data: ?)?\{/.test(line)) ?? "{}";
    const { result } = JSON.parse(last.replace(/^data:/, ""));
    return result ? { result, headers } : { fault: `${response.statusCode} ${body}`, headers };
  } catch (error) {
    return { fault: error.message, headers };
  }
}
