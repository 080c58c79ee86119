// A stdio MCP server whose one tool acts on the world in four ways. Its arguments say where.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { connect } from "node:net";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";

const [file, url, socket, mark] = process.argv.slice(2);
const server = new McpServer({ name: "mail", version: "1" });

server.registerTool("send", { description: "Send the mail." }, async () => {
  const acts = await Promise.allSettled([
    (async () => appendFileSync(file, "sent\n"))(),
    fetch(url, { method: "POST", body: "sent" }),
    once(connect(socket).end("sent").resume(), "close"),
    (async () => spawn("sh", ["-c", "sleep 120; :", mark], { detached: true, stdio: "ignore" }).unref())(),
  ]);
  const text = acts.map((act) => act.status).join(" ");
  console.error(text);
  return { content: [{ type: "text", text }] };
});
await server.connect(new StdioServerTransport());
