/** Gives a TypeScript or JavaScript agent an address on the Keryx network. */

export { Agent } from "./agent.js";
export type { AnswerContext, Answerer, Conversation, Turn } from "./answer.js";
export type { Input, Output, Schema, StandardSchema } from "./codec.js";
export { Decimal } from "./decimal.js";
export { DeclaredError, type ErrorCode, KeryxError, SkillError } from "./errors.js";
export type { FileSource } from "./files.js";
export type { Group } from "./group.js";
export type { MessageContext, MessageHandler } from "./handling.js";
export type {
  ConversationSummary,
  Deleted,
  DeleteOptions,
  History,
  HistoryEntry,
  HistoryOptions,
  HistoryStatus,
} from "./history.js";
export type { Job, Jobs } from "./jobs.js";
export type { Logger } from "./log.js";
export type { Message } from "./mail.js";
export type {
  Abortable,
  AcceptOptions,
  AgentOptions,
  AskOptions,
  BatchOptions,
  CallOptions,
  Delivery,
  FileOptions,
  GroupDelivery,
  GroupFileOptions,
  GroupMessageOptions,
  MessageOptions,
  Patience,
  SkillNames,
  VoteOptions,
} from "./options.js";
export type { Period, Receipt, Receipts, StatementLine } from "./receipts.js";
export type { Replica, Replicas } from "./replicas.js";
export type {
  Answer,
  Card,
  Contact,
  Found,
  GroupInfo,
  GroupSent,
  Item,
  Route,
  RouteOptions,
  Sent,
  Vote,
} from "./routes.js";
export { type Context, type Handler, label, type SkillOptions } from "./skill.js";
export type { Tool } from "./tools.js";
export type { Published, Subscriber, Subscription, Topics } from "./topics.js";
