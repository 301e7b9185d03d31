// One call: how far it has come, and its replies.

import { known } from "../core/node.js";
import { useCell } from "../core/state.js";
import { disclosure, LongText } from "../ui/content.js";
import { action, button } from "../ui/controls.js";
import { alert, badge, code, dim, h, item, part, quoted, row, when, who } from "../ui/dom.js";
import { counted, pretty } from "../ui/words.js";
import { useMemo } from "../vendor/hooks.js";
import { forget, stop } from "./runs.js";

/** @typedef {import("./runs.js").Run} Run */

/** One that is still running above others keeps a fixed room for its replies, so that they push nothing down.
 * @param {{run: Run, isLast: boolean}} props */
export function ShownRun({ run, isLast }) {
  const isBoxed = useCell(!run.isOver && !isLast);
  const { id, agent, to, skill, replies, count, sent } = run;
  const canStop = !run.isOver && (!sent || ["queued", "stored"].includes(sent.state));
  const what = ["Stop for the call of ", quoted(skill)];
  const end = canStop
    ? action({ label: "Stop", key: id, what, look: "small push" }, () => stop(run))
    : button(run.isOver ? "Clear" : "Stop waiting", () => forget(run), { class: "small push" });
  const expand = isBoxed.value && count > 0 && button("Expand", () => isBoxed.set(false));
  const isCut = replies.length < count;
  return item(
    id,
    row(h("h3", {}, quoted(skill)), sent && badge("durable"), expand, end),
    h("p", {}, dim(`${agent} to `, who(to), " · ", when(run.began))),
    disclosure("Request", () => part(LongText, { text: pretty(run.request) })),
    h(
      "div",
      { class: isBoxed.value ? "scroll boxed" : undefined },
      h("p", { role: "status" }, run.isOver ? outcome(run) : progress(run)),
      run.error !== undefined && alert(run.error),
      isCut &&
        h("p", { class: "warn" }, `Only the last ${replies.length} are shown. `, code("keryx call"), " prints all."),
      replies.map((reply) => showReply(reply, run.isStream)),
    ),
  );
}

/** @param {Run} run @returns {Child} */
function progress(run) {
  const { sent, count } = run;
  if (count > 0) return `${counted(count, "reply", "replies")} so far…`;
  const until = dim(" It waits until ", when(run.until), ".");
  if (sent?.state === "queued") return ["Queued here. ", sent.reason && quoted(sent.reason), until];
  if (sent?.state === "stored") return ["Stored in a mailbox until the agent is online.", until];
  const delivered = sent && "Delivered, so it can no longer be stopped. ";
  if (waitsHere(run))
    return [badge("waits for approval", "warn"), " ", h("a", { href: "#access" }, "Decide it"), until];
  const approval = [badge("waits for approval", "warn"), " Its operator must approve it before it runs. "];
  const isOwn = known.value?.status.agents.some((agent) => agent.did === run.to);
  return [run.needsApproval && !isOwn ? approval : "Waiting for a reply… ", delivered, until];
}

/** Whether an agent of this node has the call, and holds it for approval. @param {Run} run */
function waitsHere({ agent, to, skill }) {
  const agents = known.value?.status.agents ?? [];
  const caller = agents.find(({ name }) => name === agent)?.did;
  const callee = agents.find(({ did }) => did === to)?.name;
  const isIt = (/** @type {Waiting} */ { agent, call }) =>
    agent === callee && call.caller === caller && call.skill === skill;
  return known.value?.approvals.items.some(isIt);
}

/** @param {Run} run */
function outcome({ isStream, count, error }) {
  const total = counted(count, "reply", "replies");
  if (error !== undefined) return count > 0 && h("span", { class: "bad" }, `The stream was cut off after ${total}.`);
  return isStream && h("span", { class: "good" }, `The stream is complete, with ${total}.`);
}

/** @param {import("./runs.js").Reply} reply @param {boolean} isStream */
function showReply({ number, result, answer }, isStream) {
  const how = answer && [
    `Answered by a ${answer.answered_by}, ${counted(answer.model_calls, "model call")}, path ${answer.path}`,
    answer.negotiated && ", negotiated just now",
  ];
  const label = h("h4", {}, isStream ? `Reply ${number + 1}` : "Reply");
  return h("div", { key: number, "data-anchor": true }, label, part(ReplyText, { result }), dim(how));
}

/** @param {{result: unknown}} props */
function ReplyText({ result }) {
  const text = useMemo(() => pretty(result), [result]);
  return part(LongText, { text });
}
