// The TypeScript SDK's client over stdio, as test_editors.py describes it.

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [prefix, command, ...args] = process.argv.slice(2);
const client = new Client(
  { name: "test", version: "1" },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: "auto" } },
);
client.setRequestHandler("elicitation/create", async ({ params }) => ({
  action: "accept",
  content: { name: `${params.message} Me.` },
}));
await client.connect(new StdioClientTransport({ command, args }));

const progress = [];
const result = await client.callTool(
  { name: `${prefix}elicit`, arguments: { text: "Who is there?" } },
  { onprogress: ({ message }) => progress.push(message) },
);
const report = {
  version: client.getNegotiatedProtocolVersion(),
  progress,
  text: result.content[0].text,
  tools: (await client.listTools()).tools.map(({ name }) => name),
  prompt: (await client.getPrompt({ name: `${prefix}public` })).messages[0].content.text,
  resource: (await client.readResource({ uri: "fixture://public" })).contents[0].text,
};
console.log(JSON.stringify(report));
await client.close();
