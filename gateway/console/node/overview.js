// The node, its agents, and this tab's session.

import { one, page, path } from "../core/api.js";
import { useLive, useOrderSeen } from "../core/live.js";
import { known } from "../core/node.js";
import { href } from "../core/route.js";
import { end } from "../core/session.js";
import { copyable, loaded } from "../ui/content.js";
import { action } from "../ui/controls.js";
import { badge, code, dim, empty, facts, figures, h, item, listed, more, quoted, row, section } from "../ui/dom.js";
import { counted, size } from "../ui/words.js";
import { letsIn, ownSkills } from "./rules.js";

const MOST_WARNINGS = 20;
/** @type {Record<string, string>} */
const REACHABLE = { public: "Internet", local: "This LAN", behind_nat: "Behind NAT", not_listening: "Dials out" };

export function Overview() {
  /** @type {Live<Page<AgentInfo>>} */
  const agents = useLive("", () => page("agents"));
  const items = useOrderSeen(agents.data?.items ?? [], ({ name }) => name);
  return [
    section("This node", known.value && node(known.value.status)),
    section(
      "Agents",
      loaded(agents, ({ isCut }) => all({ items, isCut })),
    ),
    section("This tab", session()),
  ];
}

function session() {
  const ending = (/** @type {string} */ label, /** @type {"session" | "sessions"} */ which) => {
    const warning = `${label}? This tab's drafts are lost, and you will need a new link.`;
    return action({ label, key: which, look: "", warning }, () => end(which));
  };
  return [
    h("p", {}, "Its session lasts for 30 days, across restarts of the node."),
    row(ending("End this session", "session"), ending("End all sessions", "sessions")),
  ];
}

/** @param {Status} status */
function node(status) {
  const { model, warnings, hosts } = status;
  const reachable = hosts.some((host) => host.relay) ? "By relay" : (REACHABLE[status.reachability] ?? "Not tested");
  const mailboxes = hosts.filter((host) => host.mailbox).length;
  return [
    figures({ Reachable: reachable, Peers: status.peers, Mailboxes: mailboxes, Agents: status.agents.length }),
    warnings.slice(0, MOST_WARNINGS).map((warning) => h("p", {}, badge("warning", "warn"), " ", quoted(warning))),
    more({ isCut: warnings.length > MOST_WARNINGS }),
    warnings.length > 0 && h("p", {}, dim(code("keryx doctor"), " says more.")),
    facts({
      "Peer id": code(status.peer_id),
      Network: status.network,
      "Join it at": status.addresses.map((address) => copyable(address, `the address ${address}`)),
      Serves: status.serves.join(", "),
      Model: model && `${model.name}: ${model.tokens_today} of ${model.tokens_per_day} tokens used today`,
    }),
  ];
}

/** @param {Page<AgentInfo>} agents */
function all(agents) {
  const add = code("keryx agent add NAME --skills FILE --allow anyone");
  return [
    agents.items.map(agent),
    agents.items.length === 1 && empty("To make an agent of a program, or of an MCP or A2A server: ", add),
    more(agents, code("keryx agent list"), " lists all."),
  ];
}

/** @param {AgentInfo} agent */
function agent(agent) {
  return item(
    agent.name,
    row(
      h("h3", {}, agent.name),
      agent.published ? badge("published", "good") : badge(agent.stopped ? "not served" : "not published yet", "warn"),
      agent.bridge && badge(agent.bridge),
    ),
    agent.description && h("p", {}, quoted(agent.description)),
    facts({
      Address: [agent.did, agent.web_did].map((did) => did && copyable(did, `the address of ${agent.name}`)),
      Skills: listed(ownSkills(agent).map(({ name }) => quoted(name))),
      ...letsIn(agent),
      Policy: agent.policy_file && code(agent.policy_file),
      Wakes: agent.on_message && [
        code(agent.on_message),
        agent.wake_problems?.map((text) => h("p", { class: "warn" }, quoted(text))),
      ],
      History: history(agent.name),
    }),
  );
}

/** @param {string} agent */
function history(agent) {
  const status = known.value?.histories.find((history) => history.agent === agent);
  if (!status) return null;
  const { on, messages, bytes } = status;
  const turn = () => one(path`agents/${agent}/history/status`, { method: "PATCH", body: { on: !on } });
  return row(
    on ? `${counted(messages, "message")}, ${size(bytes)}` : "off",
    action({ label: on ? "Turn off" : "Turn on", key: agent, what: "Changing the history" }, turn),
    h("a", { href: href("conversations", "inbox", agent) }, "Inbox and outbox"),
  );
}
