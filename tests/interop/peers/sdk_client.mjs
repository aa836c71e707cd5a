// The TypeScript SDK's client, as test_sdk_clients.py describes it.

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const client = new Client(
  { name: "test", version: "1" },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: "auto" } },
);
client.setRequestHandler("elicitation/create", async ({ params }) => ({
  action: "accept",
  content: { name: `${params.message} Me.` },
}));
const requestInit = { headers: { Authorization: `Bearer ${process.env.BEARER}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[2]), { requestInit }));

const progress = [];
const result = await client.callTool(
  { name: "elicit", arguments: { text: "Who is there?" } },
  { onprogress: ({ message }) => progress.push(message) },
);
const version = client.getNegotiatedProtocolVersion();
console.log(JSON.stringify({ version, progress, text: result.content[0].text }));
await client.close();
