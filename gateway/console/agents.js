// The node, and its agents.

import { one, page } from "./api.js";
import { badge, code, copyable, dim, empty, facts, figures, h, more, quoted, row, section } from "./dom.js";
import { live } from "./live.js";
import { letsIn } from "./rules.js";

const MOST_WARNINGS = 20;
/** @type {Record<string, string>} */
const REACHABLE = { public: "Internet", local: "This LAN", behind_nat: "Behind NAT", not_listening: "Dials out" };

/** @param {Place} place */
export function agents({ signal }) {
  return [
    section(
      "This node",
      live(signal, () => one("status"), node),
    ),
    section(
      "Agents",
      live(signal, () => page("agents"), all),
    ),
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
  return h(
    "article",
    {},
    row(
      h("h3", {}, agent.name),
      agent.published ? badge("published", "good") : badge(agent.stopped ? "not served" : "not published yet", "warn"),
      agent.bridge && badge(agent.bridge),
    ),
    agent.description && h("p", {}, quoted(agent.description)),
    facts({
      Address: [agent.did, agent.web_did].map((did) => did && copyable(did, `the address of ${agent.name}`)),
      Skills: ownSkills(agent).map((skill, at) => [at > 0 && ", ", quoted(skill.name)]),
      ...letsIn(agent),
      Policy: agent.policy_file && code(agent.policy_file),
    }),
  );
}

/** Without those that carry another protocol. @param {Card} card */
export function ownSkills(card) {
  return card.skills.filter((skill) => !skill.name.startsWith("keryx."));
}
