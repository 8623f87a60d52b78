import type { components } from "./generated/schema.js";

export { MemrouteError } from "./connection.js";
export type { Arguments, CallOptions, ClientOptions, Result } from "./connection.js";
export { Client } from "./generated/client.js";

/** Every type of the API by name, such as `Schemas["Context"]`. */
export type Schemas = components["schemas"];
