// Sets up one routine's engine: takes away the clock, the time zone and randomness, and freezes the
// rest. `body` evaluates the routine's source and returns its `handle`. `numbers` and `watch` are from
// the Rust files of those names.
(function (body, defer, numbers, convertTime, watch) {
  "use strict";
  const { defineProperty, freeze, getOwnPropertyDescriptor, getPrototypeOf, isExtensible } = Object;
  const { apply, deleteProperty, ownKeys } = Reflect;
  const absent = (what) => () => {
    throw new TypeError(`a routine has no ${what}; take it from the request or a skill`);
  };
  Math.random = absent("randomness");

  // A number that would be rounded stops the run: when it is read, converted from text, or written.
  const { takeIn, letsOut, holdsFirst, inexact } = numbers;
  const { parse: parseRounding, stringify: stringifyRounded } = JSON;
  // A long integer, such as an id, becomes an object that can only be compared with ===, put in a template or
  // passed on. A routine that asks for a value's type, or has such a literal, could take it for something else.
  const source = `${body}`;
  const passesIds = !/typeof(?! handle === 'function')|instanceof|\d{16}/.test(source);
  const idsByDigits = new Map();
  const ids = new Set();
  // No text from outside has lone surrogates.
  const ID_MARK = "\udbff\udbff";
  const idOf = (digits) => {
    if (idsByDigits.has(digits)) return idsByDigits.get(digits);
    const members = new Map([
      ["toJSON", () => ID_MARK + digits],
      ["toString", (radix) => (radix === undefined ? digits : inexact())],
      [Symbol.toPrimitive, (hint) => (hint === "string" ? digits : inexact())],
    ]);
    const stop = () => inexact();
    const id = new Proxy({}, { get: (_, key) => members.get(key) ?? stop(), has: stop, ownKeys: stop, set: stop });
    idsByDigits.set(digits, id);
    ids.add(id);
    return id;
  };
  const parse = (text, reviver) => {
    const json = `${text}`;
    const hidden = takeIn(json.toWellFormed());
    if (typeof hidden !== "string") return parseRounding(json, reviver);
    const places = [];
    const value = parseRounding(hidden, function (key, item) {
      const isInteger = Array.isArray(item) && item[0] === -Infinity;
      if (isInteger && passesIds) return idOf(item[1]);
      if (item !== Infinity && !isInteger) return item;
      places.push([this, key]);
      return Infinity;
    });
    if (reviver || typeof value === "number") inexact();
    for (const [holder, key] of places) {
      const set = (own) => defineProperty(holder, key, { value: own, writable: true });
      defineProperty(holder, key, { get: () => inexact(), set });
    }
    return value;
  };
  const stringify = (value, replacer, space) => {
    const json = stringifyRounded(value, replacer, space);
    if (json === undefined) return json;
    if (!letsOut(json)) inexact();
    // An overflow is written as null.
    if (!replacer && json.includes("null")) {
      stringifyRounded(value, (_, item) => (item === Infinity || item === -Infinity ? inexact() : item));
    }
    return ids.size === 0 ? json : json.replace(/"\\udbff\\udbff(-?\d+)"/g, "$1");
  };
  Object.assign(JSON, { parse, stringify });
  const checked = (convert) =>
    new Proxy(convert, {
      apply(target, self, given) {
        if (ids.has(given[0])) return inexact();
        const number = apply(target, self, given);
        const isText = typeof given[0] === "string" || typeof given[0] === "bigint";
        if (!isText || Number.isNaN(number)) return number;
        const isHeld = Math.abs(number) <= Number.MAX_SAFE_INTEGER && holdsFirst(`${given[0]}`.toWellFormed());
        return isHeld ? number : inexact();
      },
    });
  globalThis.parseFloat = Number.parseFloat = checked(parseFloat);
  globalThis.parseInt = Number.parseInt = checked(parseInt);
  for (const name of ["isFinite", "isInteger", "isSafeInteger"]) {
    const test = Number[name];
    Number[name] = (value) => (ids.has(value) ? inexact() : test(value));
  }
  globalThis.Number = Number.prototype.constructor = checked(Number);

  const Clock = Date;
  const proto = Clock.prototype;
  // Text without a zone would be read in the machine's own.
  const parseUtc = (text) => {
    const zoned = /^\d{4}(-\d\d){0,2}$|(Z|GMT|UTC|[+-]\d\d:?\d\d)$/.test(text);
    return Clock.parse(zoned ? text : text + (/\dT\d/.test(text) ? "Z" : " UTC"));
  };
  function UtcDate(...parts) {
    if (!new.target || parts.length === 0) absent("clock")();
    if (parts.length > 1) return new Clock(Clock.UTC(...parts));
    return new Clock(typeof parts[0] === "string" ? parseUtc(parts[0]) : parts[0]);
  }
  Object.assign(UtcDate, { prototype: proto, now: absent("clock"), parse: parseUtc, UTC: Clock.UTC });
  for (const part of ["FullYear", "Month", "Date", "Hours", "Minutes", "Seconds", "Milliseconds"]) {
    proto["get" + part] = proto["getUTC" + part];
    proto["set" + part] = proto["setUTC" + part];
  }
  for (const form of ["", "Date", "Time", "Locale", "LocaleDate", "LocaleTime"]) {
    proto[`to${form}String`] = proto.toUTCString;
  }
  Object.assign(proto, { constructor: UtcDate, getDay: proto.getUTCDay, getTimezoneOffset: () => 0 });
  delete proto.getYear;
  delete proto.setYear;
  globalThis.Date = UtcDate;

  globalThis.defer = defer;
  globalThis.convertTime = (time, toZone, fromZone) => convertTime(time, toZone, fromZone ?? null);
  // These keep their values in the engine, where freezing does not reach.
  delete Error.prepareStackTrace;
  delete Error.stackTraceLimit;

  // Assigning `error.name` or `counts.constructor` would fail once the prototype's own is frozen.
  const errors = [Error, EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError];
  for (const { prototype } of [Object, Function, ...errors]) {
    for (const key of ownKeys(prototype)) {
      const { value, writable, configurable } = getOwnPropertyDescriptor(prototype, key);
      if (!writable || !configurable) continue;
      defineProperty(prototype, key, {
        get: () => value,
        set(own) {
          defineProperty(this, key, { value: own, writable: true, enumerable: true, configurable: true });
        },
      });
    }
  }

  // Some prototypes hang from no global, and are reached only through a value of their kind.
  const walker = [].values();
  const pending = [
    ...[body, function* () {}, async function () {}, async function* () {}],
    ...[walker, ""[Symbol.iterator](), new Map().keys(), new Set().keys(), "".matchAll(/./g)],
    ...[walker.map((item) => item), Iterator.from({ next() {} }), Iterator.concat?.(), Iterator.zip?.([])],
  ];
  const known = new Set(ownKeys(globalThis));
  for (const key of known) {
    pending.push(globalThis[key]);
    defineProperty(globalThis, key, { value: globalThis[key], writable: false, configurable: false });
  }
  for (const frozen = new Set([globalThis]); pending.length > 0; ) {
    const object = pending.pop();
    if (Object(object) !== object || frozen.has(object)) continue;
    frozen.add(freeze(object));
    pending.push(getPrototypeOf(object));
    for (const key of ownKeys(object)) {
      const { value, get, set } = getOwnPropertyDescriptor(object, key);
      pending.push(value, get, set);
      try {
        pending.push(get?.call(object));
      } catch {
        // Most getters of a prototype work only on its instances.
      }
    }
  }

  // Each labelled part of a request or a result reports when it is read.
  const { takeParts, noteRead } = watch;
  const watched = (json) => {
    const value = parse(json);
    const parts = takeParts();
    for (const [number, path] of typeof parts === "string" ? parseRounding(parts) : []) {
      if (path.length === 0) {
        noteRead(number);
        continue;
      }
      const key = path.pop();
      const holder = path.reduce((outer, step) => outer[step], value);
      const { get, value: plain } = getOwnPropertyDescriptor(holder, key);
      defineProperty(holder, key, {
        get: () => (noteRead(number), get ? get() : plain),
        set: (own) => defineProperty(holder, key, { value: own, writable: true }),
      });
    }
    return value;
  };

  const find = () => {
    const handle = body();
    if (!handle) throw new TypeError("it must define function handle(request, skills)");
    return handle;
  };
  const text = (reply) => {
    const json = stringify(reply);
    if (json === undefined) throw new TypeError("handle returned nothing");
    return json;
  };
  return {
    load: () => void find(),
    run(request, names, callSkill) {
      const skills = Object.create(null);
      for (const name of names) {
        skills[name] = (input) => watched(callSkill(name, stringify(input) ?? "{}"));
      }
      const reply = find()(watched(request), skills);
      return reply instanceof Promise ? reply.then(text) : text(reply);
    },
    // The global object stays open, since `total = 0` is common. Says whether it is as it was.
    sweep() {
      idsByDigits.clear();
      ids.clear();
      const keys = ownKeys(globalThis);
      const swept = keys.length === known.size || keys.every((key) => known.has(key) || deleteProperty(globalThis, key));
      return swept && isExtensible(globalThis) && getPrototypeOf(globalThis) === Object.prototype;
    },
  };
});
