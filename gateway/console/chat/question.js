// A question that carries a JSON Schema, as a form. The answer goes as the reply, in JSON.

import { kept, useCell } from "../core/state.js";
import { SchemaForm } from "../form/view.js";
import { button } from "../ui/controls.js";
import { badge, part, row } from "../ui/dom.js";
import { useRef } from "../vendor/hooks.js";
import { sendText } from "./send.js";

/** @param {{line: Message, to: string, isAnswered: boolean}} props */
export function Question({ line: { agent, id, schema }, to, isAnswered }) {
  // An inbox does not show what was sent.
  const wasSent = kept(`answered ${agent} ${id}`, false);
  const isReopened = useCell(false);
  // Each poll brings an equal copy.
  const steadySchema = useRef(schema).current;
  if ((isAnswered || wasSent.value) && !isReopened.value) {
    const again = button("Answer again", () => isReopened.set(true));
    return row(badge("answered", "good"), again);
  }
  const submit = async (/** @type {unknown} */ value) => {
    await sendText(agent, to, { text: JSON.stringify(value), content_type: "application/json", reply_to: id });
    wasSent.set(true);
    isReopened.set(false);
  };
  const draft = `${agent} ${id}`;
  return part(SchemaForm, { schema: steadySchema, draft, name: "Answer", label: "Send answer", submit });
}
