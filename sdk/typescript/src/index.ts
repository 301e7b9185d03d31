/** Gives a TypeScript or JavaScript agent an address on the Keryx network. */

export { Agent } from "./agent.js";
export type { AnswerContext, Answerer, Conversation, Turn } from "./answer.js";
export type { Input, Output, Schema, StandardSchema } from "./codec.js";
export { Decimal } from "./decimal.js";
export { DeclaredError, type ErrorCode, KeryxError, SkillError } from "./errors.js";
export type { FileSource } from "./files.js";
export type { Logger } from "./log.js";
export type { Message } from "./mail.js";
export type {
  Abortable,
  AgentOptions,
  AskOptions,
  CallOptions,
  Delivery,
  FileOptions,
  MessageOptions,
  SkillNames,
} from "./options.js";
export type { Answer, Card, Contact, Found, Item, Route, RouteOptions, Sent } from "./routes.js";
export type { Context, Handler, SkillOptions } from "./skill.js";
export type { Tool } from "./tools.js";
