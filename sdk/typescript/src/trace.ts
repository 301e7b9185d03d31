/** The trace that calls are part of. */

interface Span {
  spanContext(): { traceId: string; spanId: string; traceFlags: number };
}

interface Telemetry {
  context?: { active(): { getValue(key: symbol): Span | undefined } };
}

/** Where every copy of `@opentelemetry/api` 1.x in a process meets the others. */
const TELEMETRY = Symbol.for("opentelemetry.js.api.1");
const SPAN = Symbol.for("OpenTelemetry Context Key SPAN");

/** The W3C `traceparent` of the active span, in a program that uses OpenTelemetry. */
export function activeTrace(): string | undefined {
  const telemetry: Telemetry | undefined = Reflect.get(globalThis, TELEMETRY);
  const span = telemetry?.context?.active().getValue(SPAN)?.spanContext();
  if (!span || /^0*$/.test(span.traceId) || /^0*$/.test(span.spanId)) {
    return undefined;
  }
  return `00-${span.traceId}-${span.spanId}-${span.traceFlags.toString(16).padStart(2, "0")}`;
}
