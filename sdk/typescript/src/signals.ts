/** Finishing the work in hand before a signal ends the process. A program's own listeners are left to do that. */

const SIGNALS = ["SIGTERM", "SIGINT"] as const;
/** For the code after `serve()`. A timer or a socket of the program's would otherwise keep it alive for good. */
const LAST_WORDS_MS = 5000;

export interface Stoppable {
  drain(): Promise<void>;
  close(): Promise<void>;
  /** Whether the program waits in `serve()`, and so ends by itself once the agent is closed. */
  isAwaited(): boolean;
}

const watched = new Set<Stoppable>();

export function watch(agent: Stoppable): void {
  watched.add(agent);
  for (const signal of SIGNALS) {
    if (!process.listeners(signal).includes(onSignal)) {
      // First, so that it still counts a listener that was added with `once`.
      process.prependListener(signal, onSignal);
    }
  }
}

export function unwatch(agent: Stoppable): void {
  if (watched.delete(agent) && watched.size === 0) {
    stopListening();
  }
}

function stopListening(): void {
  for (const signal of SIGNALS) {
    process.off(signal, onSignal);
  }
}

function onSignal(signal: NodeJS.Signals): void {
  // Some listeners, such as signal-exit's, end the process only if they are alone.
  process.off(signal, onSignal);
  if (process.listenerCount(signal) === 0) {
    // So a second signal ends the process at once.
    stopListening();
    void stop([...watched], signal);
  }
}

async function stop(agents: Stoppable[], signal: NodeJS.Signals): Promise<void> {
  const isAwaited = agents.some((agent) => agent.isAwaited());
  // None is closed until all have drained, as one's skill may call through another.
  await Promise.allSettled(agents.map((agent) => agent.drain()));
  await Promise.allSettled(agents.map((agent) => agent.close()));
  setTimeout(() => process.exit(), LAST_WORDS_MS).unref();
  if (!isAwaited) {
    process.kill(process.pid, signal);
  }
}
