// The first view: what needs attention, the topology, and the readers with their buttons.

/** @import { Fault, Overview, Reader, Topic } from "./broker.js" */
/** @import { Child } from "./dom.js" */
import { post } from "./broker.js";
import { h } from "./dom.js";
import { button, empty, FAR_BEHIND_SECONDS, isLate, lag, problem, section, stateBadge } from "./parts.js";
import * as rates from "./rates.js";
import { foremost, topology } from "./topology.js";
import { count, counted, duration, rate } from "./words.js";

const ROWS_MAX = 200;
const PROBLEMS_MAX = 20;

/** @param {Overview} overview */
export function overviewView(overview) {
  const found = problems(overview);
  const more = found.length > PROBLEMS_MAX && empty(`And ${counted(found.length - PROBLEMS_MAX, "more problem")}.`);
  const ofKind = (/** @type {Reader["kind"]} */ kind) => overview.readers.filter((reader) => reader.kind === kind);
  const far = overview.elsewhere.map(({ sync, from, to, broker }) =>
    h(
      "p.quiet",
      {},
      `The link of ${sync} from ${from} to ${to} is shown and steered at `,
      h("a", { href: broker }, broker),
    ),
  );
  return [
    found.length > 0 && section("Needs attention", ...found.slice(0, PROBLEMS_MAX), more),
    section("Topology", overview.topics.length ? topology(overview) : empty("This token sees no topic here.")),
    table("Syncs", ofKind("sync"), ...far),
    table("Sinks", ofKind("sink")),
    table("Subscriptions", ofKind("subscription")),
  ];
}

/** @param {Overview} overview */
export function problems({ topics, readers, clusters }) {
  const ofTopics = topics.map((topic) => {
    const fault = topicFault(topic);
    return fault && problem(`Capture of ${topic.topic}`, fault);
  });
  const ofReaders = [...groups(readers)].flatMap(([title, links]) => {
    // The links of one sync often fail alike.
    const faults = new Map(
      links.flatMap((link) => readerFault(link, topics) ?? []).map((fault) => [fault.error, fault]),
    );
    return [...faults.values()].map((fault) =>
      problem(title, fault, links.some(hasStopped) && steering(links, "Resume")),
    );
  });
  const ofJobs = clusters.map(({ name, job }) => job?.fault && problem(`Reshard of ${name}`, job.fault));
  return [...ofTopics, ...ofReaders, ...ofJobs].filter((found) => !!found);
}

/** @param {Topic} topic @returns {Fault | null} */
function topicFault(topic) {
  if (topic.obstacle || !isLate(topic)) return topic.obstacle;
  return {
    error: `the topic is ${duration(topic.lag_seconds)} behind its source`,
    fix: "none if the lag falls; if it rises, see erosa's log, and that the source answers",
  };
}

/** @param {Reader} reader @param {Topic[]} topics @returns {Fault | null} */
function readerFault({ fault, state, kind, name, topic, lag_seconds, sink }, topics) {
  if (fault) return fault;
  // A reshard's job says for itself that it does not run, and a stream's topic does.
  if (state === "not_running" && kind === "sync") return { error: "no otter is running it", fix: "start `otter run`" };
  const ownLag = (lag_seconds ?? 0) - (topics.find((known) => known.topic === topic)?.lag_seconds ?? 0);
  if (state === "following" && ownLag >= FAR_BEHIND_SECONDS) {
    const fix = kind === "subscription" ? "see that its subscriber runs, or delete it" : "see what holds up its target";
    return {
      error: `it is ${duration(ownLag)} behind topic \`${topic}\``,
      fix: `none if the lag falls; if it rises, ${fix}`,
    };
  }
  if (!sink?.dead_letters) return null;
  return {
    error: `its destination has refused ${counted(sink.dead_letters, "row")}`,
    fix: `see \`eromanga sink dead-letters ${name}\`, remove the cause, and run \`eromanga sink replay ${name}\``,
  };
}

/** A sync's links belong together. @param {Reader[]} readers */
const groups = (readers) =>
  Map.groupBy(readers, ({ kind, name }) => `${kind.charAt(0).toUpperCase()}${kind.slice(1)} ${name}`);

/** A subscriber that has lost its place needs a seek, which `resume` is not. @param {Reader} reader */
const hasStopped = ({ state, kind }) => state === "stopped" && kind !== "subscription";

/** @param {Reader[]} links @param {"Pause" | "Resume"} verb */
function steering(links, verb) {
  const steered = links.filter((link) => link.may_steer);
  const order = () =>
    Promise.all(steered.map((link) => post(`subscriptions/${link.subscription}/${verb.toLowerCase()}`)));
  return steered[0] && button(verb, `${steered[0].kind} ${steered[0].name}`, order);
}

/** @param {string} title @param {Reader[]} readers @param {Child[]} notes */
function table(title, readers, ...notes) {
  if (!readers.length) return notes.length > 0 && section(title, ...notes);
  const head = [
    ...["Name", "Path", "Tables", "State"].map((name) => h("th", {}, name)),
    ...["Lag", "Backlog", "Rate"].map((name) => h("th.number", {}, name)),
    h("th", { "aria-label": "Buttons" }),
  ];
  const shown = new Set(foremost(readers, ROWS_MAX).map((reader) => reader.name));
  const hidden = readers.filter((reader) => !shown.has(reader.name)).length;
  const bodies = [...groups(readers.filter((reader) => shown.has(reader.name)))].map(([key, links]) =>
    h("tbody", { "data-key": key }, ...links.map((link, index) => row(link, index === 0 && links))),
  );
  const grid = h("div.card.scroll", {}, h("table.readers", {}, h("thead", {}, h("tr", {}, ...head)), ...bodies));
  return section(title, grid, hidden > 0 && h("p.quiet", {}, `And ${count(hidden)} more.`), ...notes);
}

/** @param {Reader} reader @param {Reader[] | false} links all of its name, for the first of them */
function row(reader, links) {
  const { name, topic, to, tables, tables_left, sink } = reader;
  const remarks = [
    tables_left && `${counted(tables_left, "table")} left`,
    sink?.stale_tables && !tables_left && `${counted(sink.stale_tables, "table")} stale`,
    sink?.dead_letters && counted(sink.dead_letters, "dead letter"),
  ];
  const isHeld = (/** @type {Reader} */ link) => link.paused || hasStopped(link);
  const buttons = links && [
    !links.every(isHeld) && steering(links, "Pause"),
    links.some(isHeld) && steering(links, "Resume"),
  ];
  return h(
    "tr",
    {},
    links && h("th", { scope: "rowgroup", rowspan: links.length }, name),
    h("td", {}, to ? `${topic} → ${to}` : topic),
    h("td.quiet", {}, tables?.join(", ") ?? "–"),
    h("td", {}, stateBadge(reader), h("small", {}, ` ${remarks.filter(Boolean).join(", ")}`)),
    h("td.number", {}, lag(reader)),
    h("td.number", {}, count(reader.lag_events)),
    h("td.number", {}, rate(rates.current(reader))),
    links && buttons && h("td", { rowspan: links.length }, h("div.buttons", {}, ...buttons)),
  );
}
