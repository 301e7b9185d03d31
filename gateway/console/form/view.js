// A form for any JSON Schema: a skill's request, or the answer to a question.

import { kept, useCell } from "../core/state.js";
import { disclosure } from "../ui/content.js";
import { checkbox, form } from "../ui/controls.js";
import { block, h, quoted } from "../ui/dom.js";
import { counted, pretty } from "../ui/words.js";
import { useId, useMemo, useRef } from "../vendor/hooks.js";
import { control } from "./fields.js";
import { findMismatches } from "./patterns.js";
import { readForm } from "./read.js";
import { ANY_JSON, shapeOf } from "./shape.js";

/** @typedef {import("./shape.js").Entry} Entry */

/** What is entered is kept under `draft`. `extra` stands between the fields and the button.
 * @param {{schema: unknown, draft: string, name: string, label: string, extra?: Child,
 *   submit: (value: unknown) => Promise<unknown>}} props */
export function SchemaForm({ schema, draft, name, label, extra, submit }) {
  const id = useId();
  const holder = useRef(/** @type {HTMLElement | null} */ (null));
  const ownShape = useMemo(() => shapeOf(schema), [schema]);
  const entered = kept(`form ${draft}`, /** @type {Entry} */ ({}));
  const written = kept(`json ${draft}`, /** @type {Entry} */ ({}));
  const isJson = kept(`as-json ${draft}`, false);
  const wasTried = useCell(false);
  const mismatches = useCell(/** @type {import("./patterns.js").Check[]} */ ([]));
  const shape = isJson.value ? ANY_JSON : ownShape;
  const entry = isJson.value ? written : entered;
  const problems = wasTried.value ? readForm(shape, entry.value, mismatches.value).problems : [];

  const asJson = {
    value: isJson.value,
    set(/** @type {boolean} */ isOn) {
      if (isOn && !written.value.text) written.set({ text: pretty(readForm(ownShape, entered.value).value) ?? "" });
      isJson.set(isOn);
    },
  };
  const work = async () => {
    const submitted = entry.value;
    mismatches.set(await findMismatches(readForm(shape, submitted).checks));
    const { value, problems } = readForm(shape, submitted, mismatches.value);
    wasTried.set(problems.length > 0);
    if (problems.length === 0) return submit(value);
    // After the page has been drawn with them.
    queueMicrotask(() => {
      /** @type {HTMLElement | null | undefined} */ (holder.current?.querySelector("[aria-invalid=true]"))?.focus();
    });
  };
  const content = [
    control(shape, entry, { id, name, isRequired: true, trail: [], problems }),
    ownShape.kind !== "json" && checkbox("Write it as JSON", asJson),
    disclosure("Schema", () => block(pretty(schema))),
    extra,
  ];
  return h("div", { ref: holder }, form({ label, isDeliberate: true }, content, work), summary(name, problems));
}

/** @param {string} name @param {import("./read.js").Problem[]} problems */
function summary(name, problems) {
  if (problems.length === 0) return null;
  const lines = problems.map(({ trail, text }) => h("li", {}, quoted(trail.join(" › ") || name), ` ${text}`));
  const heading = `Nothing was sent. ${counted(problems.length, "field needs", "fields need")} a change:`;
  return h("div", { class: "bad", role: "alert" }, heading, h("ul", {}, lines));
}
