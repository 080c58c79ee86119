// One agent on each of Node's HTTP clients: `node node_clients.mjs CLIENT URL`. It prints the model's last words.
import http from "node:http";
import http2 from "node:http2";
import https from "node:https";
import { text } from "node:stream/consumers";

const [client, base] = process.argv.slice(2);
const web = base.startsWith("https") ? https : http;
const read = ({ path }) => (path === "bad" ? "ERROR: try again" : `the text of ${path}`);
const parameters = { type: "object", properties: { path: { type: "string" } } };

const withFetch = (fetch, options) => async (method, path, body) =>
  (await fetch(base + path, { method, body, ...options })).text();
const withHttp = (options) => (method, path, body) =>
  new Promise((resolve, reject) => {
    web.request(base + path, { method, ...options }, (answer) => resolve(text(answer))).on("error", reject).end(body);
  });

/** A loop on Chat Completions. Before it, a request that is no model call leaves a connection in the client's pool. */
async function loop(send) {
  await send("GET", "/page");
  await new Promise(setImmediate);
  const messages = [{ role: "user", content: "Go." }];
  const tools = [{ type: "function", function: { name: "read", parameters } }];
  for (let turn = 0; turn < 20; turn++) {
    const body = JSON.stringify({ model: "scripted", messages, tools });
    const { message } = JSON.parse(await send("POST", "/v1/chat/completions", body)).choices[0];
    if (!message.tool_calls) return message.content;
    messages.push(message);
    for (const { id, function: called } of message.tool_calls) {
      messages.push({ role: "tool", tool_call_id: id, content: read(JSON.parse(called.arguments)) });
    }
  }
}

const clients = {
  fetch: () => loop(withFetch(fetch)),
  http: () => loop(withHttp()),
  "own-agent": () => loop(withHttp({ agent: new web.Agent({ keepAlive: true, maxSockets: 1 }) })),
  async undici() {
    const { Agent, fetch } = await import("undici");
    return loop(withFetch(fetch, { dispatcher: new Agent({ connections: 1 }) }));
  },
  async "undici-proxy"() {
    const { ProxyAgent, fetch } = await import("undici");
    return loop(withFetch(fetch, { dispatcher: new ProxyAgent(process.env.HTTPS_PROXY) }));
  },
  async "proxy-agent"() {
    const { HttpsProxyAgent } = await import("https-proxy-agent");
    return loop(withHttp({ agent: new HttpsProxyAgent(process.env.HTTPS_PROXY, { keepAlive: true }) }));
  },
  async http2() {
    const session = http2.connect(base);
    const send = (method, path, body) => text(session.request({ ":method": method, ":path": path }).end(body));
    // The scripted model speaks no HTTP/2, which only a model call does not need.
    return loop((method, ...rest) => method === "POST" && send(method, ...rest)).finally(() => session.close());
  },
  async vercel() {
    const { jsonSchema, stepCountIs, streamText, tool } = await import("ai");
    const { createAnthropic } = await import("@ai-sdk/anthropic");
    const model = createAnthropic({ baseURL: `${base}/v1`, apiKey: "a-dummy-key" })("claude-haiku-4-5");
    const tools = { read: tool({ inputSchema: jsonSchema(parameters), execute: read }) };
    return streamText({ model, tools, prompt: "Go.", stopWhen: stepCountIs(50) }).text;
  },
  async azure() {
    const { AzureOpenAI } = await import("openai");
    const azure = new AzureOpenAI({ endpoint: base, apiKey: "the-key-for-azure", apiVersion: "2024-10-21" });
    const create = async (body) => JSON.stringify(await azure.chat.completions.create(JSON.parse(body)));
    return loop((method, path, body) => body && create(body));
  },
};
console.log(await clients[client]());
