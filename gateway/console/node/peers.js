// The connected nodes, and the path to each.

import { one, page } from "../core/api.js";
import { useLive, useOrderSeen } from "../core/live.js";
import { nameOf, short } from "../core/names.js";
import { loaded } from "../ui/content.js";
import { badge, code, dim, empty, h, section, table, when, who } from "../ui/dom.js";

/** More would crowd their labels. The table has the rest. */
const DRAWN = 12;
/** In one row of the table. */
const AGENTS = 5;
/** In the units of the drawing. */
const WIDTH = 480;
const ROW = 58;
const COLUMNS = [50, 235, 420];

export function Peers() {
  const load = async () => {
    const [{ hosts, peers: count }, peers] = await Promise.all([one("status"), page("peers")]);
    return { hosts, count, peers: peers.items };
  };
  const live = useLive("", load);
  const peers = useOrderSeen(live.data?.peers ?? [], (peer) => peer.peer_id);
  return loaded(live, (data) => draw({ ...data, peers }));
}

/** @param {{hosts: Status["hosts"], count: number, peers: Peer[]}} data */
function draw({ hosts, count, peers }) {
  const away = hosts
    .filter((host) => !host.connected)
    .map((host) => h("p", {}, badge("not connected", "bad"), " The host ", code(host.peer_id), ": ", host.problem));
  if (peers.length === 0) {
    const how = ["Start it with ", code("keryx run --join ADDRESS"), ", or ", code("keryx accept"), " an invitation."];
    return section("Paths", away, empty("This node is connected to no other. ", how));
  }
  const roles = (/** @type {Peer} */ peer) => {
    const host = hosts.find((host) => host.peer_id === peer.peer_id);
    return host ? [host.relay && "relay", host.mailbox && "mailbox"].filter(Boolean).join(", ") || "host" : "";
  };
  const label = (/** @type {Peer} */ peer) => peer.agents.map(nameOf).find(Boolean) ?? roles(peer);
  const cells = (/** @type {Peer} */ peer) => [
    [h("code", { title: peer.peer_id }, short(peer.peer_id)), " ", dim(roles(peer))],
    peer.path === "direct" ? badge("direct", "good") : badge(`relay ${short(peer.relay ?? "")}`, "warn"),
    code(peer.address.split("/p2p/")[0] ?? ""),
    [
      peer.agents.slice(0, AGENTS).map((did) => h("div", {}, who(did))),
      peer.agents.length > AGENTS && dim(`and ${peer.agents.length - AGENTS} more`),
    ],
    when(peer.since),
  ];
  const rows = peers.map((peer) => ({ key: peer.peer_id, cells: cells(peer) }));
  const key = h("p", {}, dim("A solid line is direct. A dashed one goes through a relay, which cannot read it."));
  return [
    section("Paths", away, map(peers, label), key),
    section(
      count > peers.length ? `Connected: ${peers.length} of ${count}` : "Connected",
      table(["Node", "Path", "Address", "Agents known there", "Since"], rows),
    ),
  ];
}

/** A tree from left to right: this node, its direct peers, and those behind each relay.
 * @param {Peer[]} peers @param {(peer: Peer) => string} label */
function map(peers, label) {
  const behind = (/** @type {Peer} */ relay) => peers.filter((peer) => peer.relay === relay.peer_id);
  const rank = (/** @type {Peer} */ peer) => behind(peer).length + (label(peer) ? 1 : 0);
  const near = peers.filter((peer) => peer.path === "direct").sort((a, b) => rank(b) - rank(a));
  /** @type {{peer: Peer, y: number, far: {peer: Peer, y: number}[]}[]} */
  const branches = [];
  let used = 0;
  for (const peer of near) {
    if (used >= DRAWN) break;
    const far = behind(peer)
      .slice(0, DRAWN / 2)
      .map((peer, at) => ({ peer, y: (used + at + 0.3) * ROW }));
    const rows = Math.max(1, far.length);
    branches.push({ peer, far, y: (used + (rows - 1) / 2 + 0.3) * ROW });
    used += rows;
  }
  const [own = 0, middle = 0, end = 0] = COLUMNS;
  const centre = (Math.max(0, used - 1) / 2 + 0.3) * ROW;
  const name = (/** @type {Peer} */ peer) => label(peer).slice(0, 14) || short(peer.peer_id);
  const description = `This node's paths to ${peers.length} others. The table below has the same.`;
  return h(
    "svg",
    { class: "map", viewBox: `0 0 ${WIDTH} ${Math.max(1, used) * ROW}`, role: "img", "aria-label": description },
    branches.map(({ y, far }) => [
      line([own, centre], [middle, y], "direct"),
      far.map((leaf) => line([middle, y], [end, leaf.y], "relay")),
    ]),
    branches.map(({ peer, y, far }) => [dot(middle, y, name(peer)), far.map(({ peer, y }) => dot(end, y, name(peer)))]),
    dot(own, centre, "this node", "own"),
  );
}

/** @param {[number, number]} from @param {[number, number]} to @param {string} kind */
function line([x1, y1], [x2, y2], kind) {
  const bend = (x1 + x2) / 2;
  return h("path", { class: kind, d: `M${x1} ${y1}C${bend} ${y1} ${bend} ${y2} ${x2} ${y2}` });
}

/** @param {number} x @param {number} y @param {string} name @param {string} [kind] */
function dot(x, y, name, kind) {
  return [h("circle", { cx: x, cy: y, r: 9, class: kind }), h("text", { x, y: y + 28 }, name)];
}
