// The parts of the local API's JSON that the console reads.

type Child = Node | string | number | null | undefined | false | Child[];
type Attributes = Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>;

/** What a view is given. The signal ends with the view. */
interface Place {
  agent: string;
  signal: AbortSignal;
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
}

interface Peer {
  peer_id: string;
  path: string;
  address: string;
  relay: string | null;
  since: string;
  agents: string[];
}

interface Received {
  id: string;
  from: string;
  from_name?: string;
  sent_at: string;
  path: string;
  content_type: string;
  text?: string;
  file?: string;
  file_name?: string;
  size?: number;
}

interface Sent {
  id: string;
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
}

interface Answer {
  result: unknown;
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
  call: { id: string; caller: string; web_did: string | null; skill: string; request: unknown; expires_at: string };
}

interface Refusal {
  agent: string;
  caller: string;
  skill: string | null;
  error: { code: string; message: string };
  at: string;
  count: number;
}

interface JSON {
  rawJSON(text: string): unknown;
}
