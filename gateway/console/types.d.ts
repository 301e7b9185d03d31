// The page's own types, and the parts of the local API's JSON that it reads.

/** What Preact makes of an element or a component. */
interface VNode {
  type: unknown;
  props: unknown;
}

type Child = VNode | string | number | null | undefined | false | Child[];
type Attributes = Record<
  string,
  string | number | boolean | undefined | { current: unknown } | ((event: never) => unknown)
>;
type Typed = { currentTarget: HTMLInputElement };

/** A value whose change draws the page again. */
interface Cell<T> {
  readonly value: T;
  set: (value: T) => void;
}

/** What the node last answered, for which key, and the error if it has failed since. */
interface Live<T> {
  data?: T;
  key?: string;
  error?: unknown;
}

/** The start of a list. */
interface Page<T> {
  items: T[];
  isCut: boolean;
}

interface Status {
  peer_id: string;
  network: string;
  addresses: string[];
  reachability: string;
  serves: string[];
  peers: number;
  routing_peers: number;
  hosts: { peer_id: string; connected: boolean; relay: boolean; mailbox: boolean; problem: string | null }[];
  agents: { name: string; did: string; published: boolean }[];
  model: { name: string; tokens_today: number; tokens_per_day: number } | null;
  warnings: string[];
}

interface Skill {
  name: string;
  description: string;
  input: unknown;
  stream: boolean;
  approval?: boolean;
}

interface Card {
  did: string;
  name: string;
  description: string;
  skills: Skill[];
  web_did: string | null;
}

interface Rule {
  who: string;
  allow: boolean;
  skills: "all" | string[];
  source: string;
  from: string | null;
  until: string | null;
}

interface AgentInfo extends Card {
  published: boolean;
  stopped: string | null;
  access: Rule[];
  hears_strangers: boolean;
  policy_file: string | null;
  bridge: string | null;
  on_message?: string | null;
  wake_problems?: string[];
}

interface Peer {
  peer_id: string;
  path: string;
  address: string;
  relay: string | null;
  since: string;
  agents: string[];
}

/** A line of history. One of an inbox lacks `at`, `direction`, `with`, `unread` and `in_inbox`. */
interface Message {
  id: string;
  agent: string;
  cursor: string;
  at: string;
  sent_at: string;
  direction?: "in" | "out";
  with?: string;
  from: string;
  from_name?: string;
  to_name?: string;
  reply_to: string | null;
  content_type: string;
  text?: string;
  /** Of the whole text, if the page has kept only its start. */
  length?: number;
  base64?: string;
  file?: string;
  file_name?: string;
  size?: number;
  reply?: { result?: unknown; error?: { code: string; message: string } };
  group?: string;
  mentions?: string[];
  vote?: string;
  topic?: string;
  automatic?: number;
  schema?: unknown;
  unread?: boolean;
  in_inbox?: boolean;
  state?: string;
  reason?: string;
}

interface Conversation {
  agent: string;
  with: string;
  group?: string;
  group_name?: string;
  name?: string;
  unread: number;
  cursor: string;
  last: Message;
}

interface HistoryStatus {
  agent: string;
  on: boolean;
  messages: number;
  bytes: number;
  unread: number;
}

type SkillSet = "all" | string[];

interface Contact {
  did: string;
  nickname: string | null;
  offered_name?: string | null;
  may_write: boolean;
  skills: string[];
  all_skills: boolean;
}

interface Member {
  did: string;
  role: string;
  state: string;
  equivocated: boolean;
  problem: string | null;
}

interface Group {
  group: string;
  name: string;
  state: string;
  admin: string;
  deputy: string | null;
  shares_history: boolean;
  members: string[];
  roster: Member[];
  waiting: string[];
}

interface Ballot {
  voter: string;
  option: string;
  weight: number;
}

interface Tally {
  vote: string;
  question: string;
  options: string[];
  voters: Record<string, number>;
  quorum: number;
  deadline: string;
  ballots: Ballot[];
  tally: Record<string, number>;
  quorum_met: boolean;
  closed: boolean;
  winner: string | null;
  uncounted: Ballot[];
  proof?: string;
}

interface Ownership {
  owner: string;
  owner_name: string | null;
  roles: string[];
}

interface Explanation {
  allowed: boolean;
  rule: string | null;
  reason: string;
  known_as: string[];
  notes: string[];
}

interface Sent {
  id: string;
  thread: string;
  to: string;
  state: string;
  path: string | null;
  reason: string | null;
  sent_at: string;
  progress: { done: number; total: number } | null;
}

interface Match {
  did: string;
  name: string;
  skills: string[];
  description: string;
  online: boolean | null;
}

interface Answer {
  answered_by: string;
  model_calls: number;
  path: string;
  negotiated: boolean;
}

interface Timeline {
  agent: string;
  peer: string;
  name: string;
  steps: { at: string; by_peer: boolean; kind: string; protocol: string | null; text: string | null }[];
  agreed: string | null;
  failure: string | null;
}

interface Learning {
  protocol: string;
  name: string;
  peer: string | null;
  routine_answers: number;
  model_answers: number;
  model_calls_saved: number;
  obstacle: string | null;
  tokens_saved: number;
  routines: { id: string; origin: string; state: string; reason: string | null; created: string; source: string }[];
}

interface Waiting {
  agent: string;
  call: {
    id: string;
    caller: string;
    web_did: string | null;
    credential: Ownership | null;
    skill: string;
    request: unknown;
    expires_at: string;
    reason?: string | null;
  };
}

interface Refusal {
  agent: string;
  caller: string;
  skill: string | null;
  error: { code: string; message: string };
  at: string;
  count: number;
}

interface InvitationStatus {
  is_open: boolean;
  accepted_by: string[];
}

interface Window {
  trustedTypes?: {
    createPolicy(name: string, rules: { createScriptURL(): string }): { createScriptURL(input: string): string };
  };
}

interface JSON {
  rawJSON(text: string): unknown;
}
