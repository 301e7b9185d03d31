// Runs before each routine. Takes away the clock, the time zone and randomness, and returns the
// function that calls the routine.
(function () {
  "use strict";
  const { parse, stringify } = JSON;
  const absent = (what) => () => {
    throw new TypeError(`a routine has no ${what}; take it from the request or a skill`);
  };
  Math.random = absent("randomness");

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

  return (handle, request, names, callSkill) => {
    const skills = Object.create(null);
    for (const name of names) {
      skills[name] = (input) => parse(callSkill(name, stringify(input) ?? "{}"));
    }
    const text = (reply) => {
      const json = stringify(reply);
      if (json === undefined) throw new TypeError("handle returned nothing");
      return json;
    };
    const reply = handle(parse(request), skills);
    return reply instanceof Promise ? reply.then(text) : text(reply);
  };
})();
