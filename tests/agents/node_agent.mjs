import Anthropic from "@anthropic-ai/sdk";

const client = new Anthropic();
const messages = [{ role: "user", content: "Go." }];
const tools = [{ name: "read", input_schema: { type: "object" } }];

for (;;) {
  const request = { model: "any", max_tokens: 100, tools, messages };
  const reply = await (process.argv.includes("--stream")
    ? client.messages.stream(request).finalMessage()
    : client.messages.create(request));
  const calls = reply.content.filter((block) => block.type === "tool_use");
  if (!calls.length) {
    console.log(reply.content.at(-1).text);
    break;
  }
  const results = calls.map(({ id, input }) => {
    console.error("ran", input.path);
    return { type: "tool_result", tool_use_id: id, content: input.path === "bad" ? "ERROR: try again" : "some text" };
  });
  messages.push({ role: "assistant", content: reply.content }, { role: "user", content: results });
}
