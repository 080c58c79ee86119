// An agent whose tools are those of the stdio MCP server that its arguments start.
import Anthropic from "@anthropic-ai/sdk";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const mcp = new Client({ name: "agent", version: "1" });
await mcp.connect(new StdioClientTransport({ command: "node", args: process.argv.slice(2) }));
const tools = (await mcp.listTools()).tools.map(({ name, inputSchema }) => ({ name, input_schema: inputSchema }));
const messages = [{ role: "user", content: "Go." }];

for (;;) {
  const { content } = await new Anthropic().messages.create({ model: "any", max_tokens: 100, tools, messages });
  const call = content.find((block) => block.type === "tool_use");
  if (!call) {
    console.log(content.at(-1).text);
    break;
  }
  const result = await mcp.callTool({ name: call.name, arguments: call.input });
  const answer = { type: "tool_result", tool_use_id: call.id, content: result.content[0].text };
  messages.push({ role: "assistant", content }, { role: "user", content: [answer] });
}
await mcp.close();
