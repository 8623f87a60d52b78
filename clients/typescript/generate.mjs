// Writes src/generated/ from the OpenAPI document of the server at MEMROUTE_URL.
import { mkdir, writeFile } from "node:fs/promises";
import openapiTS, { astToString } from "openapi-typescript";

const address = `${(process.env.MEMROUTE_URL ?? "http://127.0.0.1:8700").replace(/\/+$/, "")}/openapi.json`;
const reply = await fetch(address).catch(() => null);
if (!reply?.ok) {
  console.error(`Cannot read ${address}. Start \`memroute serve\`, or set MEMROUTE_URL to a running server.`);
  process.exit(1);
}
const document = await reply.json();

// The proxy, MCP and the web chat have clients of their own.
const methods = [];
for (const [path, item] of Object.entries(document.paths)) {
  for (const [verb, operation] of Object.entries(item)) {
    if (!path.startsWith("/v1/") || operation.tags?.some((tag) => ["proxy", "mcp"].includes(tag))) {
      delete item[verb];
      continue;
    }
    const id = operation.operationId;
    const name = id.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
    const comment = operation.description.replaceAll("*/", "* /").replaceAll("\n", "\n   * ");
    methods.push(
      `  /** ${comment} */\n` +
        `  ${name}(...given: Parameters<"${id}">): Promise<Result<"${id}">> {\n` +
        `    return this.call("${verb.toUpperCase()}", "${path}", ...given);\n  }\n`,
    );
  }
}

const folder = new URL("src/generated/", import.meta.url);
await mkdir(folder, { recursive: true });
await writeFile(new URL("schema.ts", folder), astToString(await openapiTS(document, { defaultNonNullable: false })));
await writeFile(
  new URL("client.ts", folder),
  `import { Connection, type Parameters, type Result } from "../connection.js";\n\n` +
    `/** A memory on a memroute server. The token decides what it may do. */\n` +
    `export class Client extends Connection {\n${methods.join("\n")}}\n`,
);
