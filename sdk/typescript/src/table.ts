/**
 * What is in progress, by its id. A `Map` whose entries come and go keeps outgrown copies of itself linked, so that V8
 * moves every entry to its old heap.
 */
export class Table<T> {
  readonly #entries: Record<number, T> = Object.create(null);
  #size = 0;

  get size(): number {
    return this.#size;
  }

  get(id: number): T | undefined {
    return this.#entries[id];
  }

  /** The id must be a new one. */
  add(id: number, entry: T): void {
    this.#entries[id] = entry;
    this.#size += 1;
  }

  take(id: number): T | undefined {
    const entry = this.#entries[id];
    if (entry !== undefined) {
      delete this.#entries[id];
      this.#size -= 1;
    }
    return entry;
  }

  ids(): number[] {
    return Object.keys(this.#entries).map(Number);
  }
}
