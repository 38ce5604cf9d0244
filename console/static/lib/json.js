// A double cannot hold every INT or NUMBER, so results keep the digits that the server sent.

/** A number whose text a double would change, such as 9007199254740993 or 1.10. */
class ExactNumber {
  /** @param {string} digits */
  constructor(digits) {
    this.digits = digits;
  }

  valueOf() {
    return Number(this.digits);
  }

  toString() {
    return this.digits;
  }

  toJSON() {
    return /** @type {any} */ (JSON).rawJSON(this.digits);
  }
}

/** @param {string} text */
export function parseExact(text) {
  return JSON.parse(text, keepDigits);
}

/**
 * @param {string} _key
 * @param {unknown} value
 * @param {{source: string}} [context]
 */
function keepDigits(_key, value, context) {
  const changed = typeof value === "number" && context && String(value) !== context.source;
  return changed ? new ExactNumber(context.source) : value;
}
