// The live events of one topic. It takes a few at a time and passes over the rest, so that no rate can drown the
// browser. It reads without a subscription, and so holds nothing back.

/** @import { Fault, Overview, Row, Topic } from "./broker.js" */
import { faultOf, parseExactly, Refusal, request } from "./broker.js";
import { byId, h, patch } from "./dom.js";
import { badge, problem } from "./parts.js";
import { inline, sideBySide } from "./rows.js";
import { counted, time } from "./words.js";

/**
 * @typedef {{
 *   offset: unknown, op: string, db?: string, table?: string, key?: Row | null, before?: Row | null, after?: Row | null,
 *   ts?: string, origin?: string, txn?: string, sql?: string, reason?: string,
 * }} Change
 */

const ROUND_EVENTS = 100;
const ROUND_EVERY_MS = 1000;
const SHOWN_MAX = 300;
const LINE_CHARS_MAX = 1_000_000;
/** @type {Record<string, string>} */
const TONES = { insert: "good", update: "busy", delete: "bad", ddl: "warn", gap: "bad" };

const form = byId("event-filter", HTMLFormElement);
const topicField = byId("event-topic", HTMLSelectElement);
const tablesField = byId("event-tables", HTMLInputElement);
const holdButton = byId("event-hold", HTMLButtonElement);
const faultBox = byId("event-fault", HTMLElement);
const list = byId("event-list", HTMLElement);

/** @type {Topic[]} */
let topics = [];
/** @type {AbortController | null} */
let reading = null;
/** The next offset to ask for. @type {number | null} */
let place = null;

/** Called with each overview. @param {Overview | null} overview `null` while this view is not shown */
export function followEvents(overview) {
  topics = overview?.topics.filter((topic) => topic.may_read) ?? [];
  if (overview) patch(topicField, ...topics.map(({ topic }) => h("option", { "data-key": topic }, topic)));
  if (overview && !topics.length)
    showFault({ error: "this token reads no topic", fix: "use one that has `subscribe`" });
  if (!topics.length || holdButton.ariaPressed === "true") stop();
  else if (!reading) start();
}

form.onsubmit = topicField.onchange = (event) => {
  event.preventDefault();
  stop();
  list.replaceChildren();
  [place, holdButton.ariaPressed] = [null, "false"];
  if (topics.length) start();
};

holdButton.onclick = () => hold(holdButton.ariaPressed !== "true");

/** @param {boolean} isHeld */
function hold(isHeld) {
  holdButton.ariaPressed = String(isHeld);
  stop();
}

function stop() {
  reading?.abort();
  reading = null;
}

async function start() {
  const { signal } = (reading = new AbortController());
  const [name, tables] = [topicField.value, tablesField.value.trim()];
  for (let topic; !signal.aborted && (topic = topics.find((topic) => topic.topic === name));) {
    const rest = new Promise((resolve) => setTimeout(resolve, ROUND_EVERY_MS));
    try {
      await readRound(topic, tables, signal);
    } catch (error) {
      if (signal.aborted) return;
      showFault(faultOf(error));
      // The place itself may be what is refused.
      if (error instanceof Refusal) place = null;
    }
    await rest;
  }
}

/** @param {Fault} fault */
const showFault = (fault) => patch(faultBox, problem("The events cannot be read", fault));

/** @param {Topic} topic @param {string} tables @param {AbortSignal} signal */
async function readRound({ topic, start, end }, tables, signal) {
  const from = Math.max(start, end - ROUND_EVENTS, place ?? 0);
  if (place === null) list.replaceChildren();
  else if (from > place) remark(`${counted(from - place, "offset")} passed over`);
  place = from;
  const query = new URLSearchParams({ from: String(from), count: String(ROUND_EVENTS), ...(tables && { tables }) });
  const { body } = await request(`topics/${topic}/events?${query}`, { signal });
  patch(faultBox);
  const chunks = body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let chunk, unfinished = ""; (chunk = (await chunks?.read())?.value) !== undefined && !signal.aborted;) {
    const lines = chunk.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    if (unfinished.length <= LINE_CHARS_MAX) {
      lines.forEach(take);
    } else {
      [...lines, unfinished].forEach(take);
      return chunks?.cancel();
    }
  }
}

/** @param {string} line perhaps only the start of a long one */
function take(line) {
  const offset = Number(/^\{"offset":(\d+)/.exec(line)?.[1]);
  // Only the broker's last words have none.
  if (Number.isNaN(offset)) throw new Refusal(0, JSON.parse(line));
  place = offset + 1;
  if (line.length <= LINE_CHARS_MAX) show(entry(parseExactly(line)));
  else remark(`the event at offset ${offset} is too large to show; eromanga tail prints it`);
}

/** @param {string} text */
const remark = (text) => show(h("p.quiet.passed", {}, text));

/** @param {Element} element */
function show(element) {
  list.prepend(element);
  list.children[SHOWN_MAX]?.remove();
}

/** @param {Change} change */
function entry({ offset, op, db, table, key, before, after, ts, origin, txn, sql, reason }) {
  const row = after ?? before;
  const changes = before && after && `${key ? `${inline(key)}: ` : ""}${inline(after, before)}`;
  const summary = h(
    "summary",
    {},
    h("time.quiet", {}, ts && time(ts)),
    badge(op, TONES[op] ?? "idle"),
    h("b", {}, [db, table].filter(Boolean).join(".")),
    h("bdi", {}, (sql ?? reason ?? (changes || (row && inline(row))) ?? "").slice(0, 400)),
  );
  const element = h("details", {}, summary);
  // Most are never opened.
  const fill = () => {
    const versions = [
      { title: "Before", row: before, tone: "bad" },
      { title: "After", row: after, tone: "good" },
    ];
    const facts = [`offset ${JSON.stringify(offset)}`, origin && `written at ${origin}`, txn && `transaction ${txn}`];
    const content = row ? sideBySide(versions.filter(({ row }) => row)) : h("pre", {}, sql ?? reason);
    element.append(h("p.quiet", {}, facts.filter(Boolean).join(" · ")), content);
  };
  element.addEventListener("toggle", fill, { once: true });
  // Newer events would push it out of sight.
  element.addEventListener("toggle", () => element.hasAttribute("open") && hold(true));
  return element;
}
