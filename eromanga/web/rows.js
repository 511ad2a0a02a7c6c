// Row data, which is only ever shown as text.

/** @import { Row } from "./broker.js" */
import { h } from "./dom.js";
import { counted } from "./words.js";

const VALUE_CHARS_MAX = 4000;

/** @param {Row | null | undefined} row @param {string} column @returns {string | undefined} its JSON, if it has one */
const json = (row, column) => (row && Object.hasOwn(row, column) ? JSON.stringify(row[column]) : undefined);

/** @param {Row | null | undefined} row @param {string} column */
function cell(row, column) {
  const [value, encoded] = [row?.[column], json(row, column)];
  if (encoded === undefined) return h("i.quiet", {}, row ? "absent" : "–");
  if (value === null || value === "") return h("i.quiet", {}, value === null ? "NULL" : "empty");
  const text = typeof value === "string" ? value : encoded;
  const rest = text.length - VALUE_CHARS_MAX;
  return h(
    "bdi",
    {},
    text.slice(0, VALUE_CHARS_MAX),
    rest > 0 && h("i.quiet", {}, ` and ${counted(rest, "more character")}`),
  );
}

/** Such as `id 7, name "x"`. With `old`, only what has changed. @param {Row} row @param {Row | null} [old] */
export function inline(row, old) {
  const changed = Object.keys(row).filter((column) => json(row, column) !== json(old, column));
  const arrow = (/** @type {string} */ column) => (old ? `${json(old, column)?.slice(0, 80) ?? "?"} → ` : "");
  return changed.map((column) => `${column} ${arrow(column)}${json(row, column)?.slice(0, 200)}`).join(", ");
}

/**
 * Versions of a row side by side. A column in which the last two differ is marked.
 * @param {{ title: string, row: Row | null | undefined, tone?: string }[]} versions
 */
export function sideBySide(versions) {
  const columns = new Set(versions.flatMap(({ row }) => Object.keys(row ?? {})));
  const [one, other] = versions.slice(-2);
  const line = (/** @type {string} */ column) => {
    const differs = other && json(one?.row, column) !== json(other.row, column);
    const cells = versions.map(({ row, tone }) => h(`td.${differs ? (tone ?? "") : ""}`, {}, cell(row, column)));
    return h("tr", {}, h("th", { scope: "row" }, column), ...cells);
  };
  const titles = versions.map(({ title, row }) => h("th", {}, row ? title : `${title} (no row)`));
  const head = h("thead", {}, h("tr", {}, h("th", {}, "Column"), ...titles));
  return h("table.versions", {}, head, h("tbody", {}, ...[...columns].map(line)));
}
