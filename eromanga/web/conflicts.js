// The newest writes that lost a conflict, each beside the row that was kept.

/** @import { Listing, Row } from "./broker.js" */
import { h } from "./dom.js";
import { badge, empty, problem, prose, section } from "./parts.js";
import { inline, sideBySide } from "./rows.js";
import { time } from "./words.js";

/**
 * @typedef {{ sync: string, from: string, to: string }} Log
 * @typedef {{
 *   id: string, site: string, txn: string, ts: string, db: string, table: string, op: string, reason: string,
 *   detail: string | null, key: Row | null, before: Row | null, lost: Row | null, kept: Row | null,
 * }} Conflict
 */

/** @type {Record<string, string>} */
const REASONS = {
  changed: "the higher site had changed the row",
  replaced: "the higher site had replaced the table",
  constraint: "it broke a constraint at the higher site",
  transaction: "another write of its transaction lost",
  altered: "the table was altered meanwhile, and the row may yet arrive",
};

/** @param {Listing<Log, Conflict>[]} listings */
export function conflictsView(listings) {
  if (!listings.length)
    return [empty("No running `otter run` has a sync of several sites, or its token lacks `otter = true`.")];
  return listings.map(({ matter, items, fault }) =>
    section(
      `Sync ${matter.sync}: writes from ${matter.from} that lost at ${matter.to}`,
      fault && problem("The log cannot be read", fault),
      ...(items ?? []).map((conflict) => card(matter, conflict)),
      items && (items.length ? footnote(matter) : empty("No write has lost.")),
    ),
  );
}

/** @param {Log} log */
const footnote = ({ sync }) =>
  h("p.quiet", {}, ...prose(`These are the newest. \`otter conflicts ${sync}\` lists all.`));

/** @param {Log} log @param {Conflict} conflict */
function card({ sync, to }, { id, site, txn, ts, db, table, op, reason, detail, key, before, lost, kept }) {
  const versions = [
    { title: `Before, at ${site}`, row: before },
    { title: `Lost: written at ${site}`, row: lost, tone: "bad" },
    { title: `Kept at ${to}`, row: kept, tone: "good" },
  ];
  const title = [badge(op, "idle"), h("b", {}, `${db}.${table}`), key && h("bdi", {}, inline(key).slice(0, 200))];
  return h(
    "article.card",
    { "data-key": id },
    h("div.title", {}, ...title, h("time.quiet", {}, time(ts))),
    h("p", {}, `It lost because ${REASONS[reason] ?? reason}.`, detail && ` ${detail}`),
    before || lost ? sideBySide(versions) : h("p.quiet", {}, "Its rows are too large to show here."),
    h(
      "p.quiet",
      {},
      ...prose(`Transaction ${txn}. \`otter conflicts ${sync} --sql ${id}\` prints the SQL that restores it.`),
    ),
  );
}
