// As with_clients.py, for Node: `node with_node_clients.mjs PACKAGE URL...`
const waysToAsk = {
  async fetch(url, prompt) {
    const body = JSON.stringify({ model: "gpt-4o", messages: [{ role: "user", content: prompt }] });
    const answer = await fetch(`${url}/v1/chat/completions`, { method: "POST", body });
    return (await answer.json()).choices[0].message.content;
  },
  async vercel(url, prompt) {
    const { generateText } = await import("ai");
    const { createAnthropic } = await import("@ai-sdk/anthropic");
    const anthropic = createAnthropic({ baseURL: `${url}/v1`, apiKey: "a-dummy-key-given-in-code" });
    return (await generateText({ model: anthropic("claude-haiku-4-5"), prompt })).text;
  },
};

const [name, ...urls] = process.argv.slice(2);
for (const [number, url] of urls.entries()) {
  console.log(await waysToAsk[name](url, `Question ${number}.`).catch(() => "refused"));
}
