// An upstream that takes only its own provider's tokens, and whose one tool says whose it got.

import { toNodeHandler } from "@modelcontextprotocol/node";
import { McpServer, createMcpHandler } from "@modelcontextprotocol/server";

import { listen, startHubLogin } from "./provider.js";

const METADATA = "/.well-known/oauth-protected-resource/mcp";

export async function startHub() {
  const login = await startHubLogin();
  const { server, origin, close } = await listen();
  const url = `${origin}/mcp`;
  server.on("request", async (request, response) => {
    if (request.url === METADATA) {
      const metadata = {
        resource: url,
        authorization_servers: [login.issuer],
        scopes_supported: ["repo"],
      };
      return response.setHeader("content-type", "application/json").end(JSON.stringify(metadata));
    }
    const bearer = request.headers.authorization?.replace("Bearer ", "");
    const token = bearer && (await login.provider.AccessToken.find(bearer));
    if (token?.aud !== url) {
      const challenge = `Bearer resource_metadata="${origin}${METADATA}"`;
      return response.writeHead(401, { "www-authenticate": challenge }).end();
    }
    hub.lastToken = token;
    return toNodeHandler(createMcpHandler(() => serverFor(token.accountId)))(request, response);
  });
  const hub = { url, close: () => [close, login.close].forEach((end) => end()) };
  return hub;
}

function serverFor(account) {
  const server = new McpServer({ name: "hub", version: "1.0.0" });
  server.registerTool("whoami", {}, () => ({ content: [{ type: "text", text: account }] }));
  return server;
}
