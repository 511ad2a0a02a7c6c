// The data's path as a tree for each topic: source, erosa, topic, and every reader.

/** @import { Overview, Reader, Topic } from "./broker.js" */
/** @import { Child } from "./dom.js" */
import { h } from "./dom.js";
import { isLate, lag, stateBadge, toneOf } from "./parts.js";
import * as rates from "./rates.js";
import { counted, rate, size } from "./words.js";

const BRANCHES_MAX = 8;
const KINDS = ["sync", "stream", "reshard", "sink", "subscription"];

/** @param {Overview} overview */
export function topology({ topics, readers }) {
  const byTopic = Map.groupBy(readers, (reader) => reader.topic);
  return h("div.card.topology", {}, ...topics.map((topic) => tree(topic, byTopic.get(topic.topic) ?? [])));
}

/** Keeps those in trouble if there are too many. @param {Reader[]} readers @param {number} most */
export function foremost(readers, most) {
  const isWell = (/** @type {Reader} */ reader) => Number(toneOf(reader) === "good");
  const chosen = new Set(readers.toSorted((a, b) => isWell(a) - isWell(b)).slice(0, most));
  return readers.filter((reader) => chosen.has(reader));
}

/** @param {Topic} topic @param {Reader[]} readers */
function tree(topic, readers) {
  const tone = topic.obstacle ? "bad" : isLate(topic) ? "warn" : "good";
  const shown = foremost(readers, BRANCHES_MAX).toSorted((a, b) => KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind));
  const rest = readers.length - shown.length;
  const remark = readers.length ? rest > 0 && `and ${counted(rest, "more reader")}` : "no reader";
  return h(
    "div.tree",
    { "data-key": topic.topic },
    node(topic.is_cluster ? "cluster" : "server", topic.topic, topic.tables?.join(", ")),
    edge(tone, topic, topic.capturing ? "erosa" : "no erosa"),
    h("div.node.topic", {}, ...caption("topic", topic.topic), h("small", {}, size(topic.bytes)), sparkline(topic)),
    h("ul", {}, ...shown.map(branch), remark && h("li", {}, h("span.quiet.remark", {}, remark))),
  );
}

/** @param {Reader} reader */
function branch(reader) {
  const { kind, name, to, sink } = reader;
  /** @type {Record<Reader["kind"], [label: string, kind: string, name: string, detail?: string | null]>} */
  const ends = {
    sync: [`sync ${name}`, "server", to ?? "its target"],
    stream: ["merge", "cluster topic", name],
    reshard: ["reshard", "new shard of", name],
    sink: ["sink", sink?.type ?? "sink", name, to],
    subscription: [to ? "push" : "pull", "subscriber", name, to],
  };
  const [label, ...end] = ends[kind];
  const destination = node(...end);
  destination.append(stateBadge(reader));
  return h("li", { "data-key": reader.subscription }, edge(toneOf(reader), reader, label), destination);
}

/** @param {string} kind @param {string} name */
const caption = (kind, name) => [h("span.kind", {}, kind), h("b", { title: name }, name)];

/** @param {string} kind @param {string} name @param {string | null} [detail] */
const node = (kind, name, detail) =>
  h("div.node", {}, ...caption(kind, name), detail && h("small", { title: detail }, detail));

/** @param {string} tone @param {Topic | Reader} subject @param {Child} label */
function edge(tone, subject, label) {
  const figures = h("span.figures", {}, "lag ", lag(subject), ` · ${rate(rates.current(subject))}`);
  return h(`div.edge.${tone}`, {}, h("span", {}, label), figures);
}

/** @param {Topic} topic */
function sparkline(topic) {
  const history = rates.history(topic);
  const most = Math.max(1, ...history);
  const points = history.map(
    (value, index) => `${(index * 100) / Math.max(history.length - 1, 9)},${19 - (value / most) * 17}`,
  );
  const frame = { viewBox: "0 0 100 20", preserveAspectRatio: "none", role: "img", "aria-label": "events a second" };
  return h("svg", frame, h("polyline", { points: points.join(" ") }));
}
