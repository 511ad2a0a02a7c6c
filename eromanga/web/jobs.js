// Each cluster's shard map with its reshard, and the migrations that a running otter finds.

/** @import { Cluster, Job, Listing, Overview, Progress } from "./broker.js" */
import { post } from "./broker.js";
import { byId, h, patch } from "./dom.js";
import { badge, button, empty, lag, problem, prose, section } from "./parts.js";
import * as rates from "./rates.js";
import { count, duration, rate } from "./words.js";

/** @typedef {{ kind: "migrations", server: string }} Migrations */
/** @typedef {Migrations | { kind: "reshard", cluster: string }} Matter */

/** @param {Overview} overview */
export function clustersView(overview) {
  const cards = overview.clusters.map((cluster) => clusterCard(overview, cluster));
  return section(
    "Clusters",
    ...cards,
    !cards.length && empty("The configuration has no cluster that this token sees."),
  );
}

/** @param {Listing<Migrations, Job>[]} listings */
export function migrationsView(listings) {
  if (!listings.length)
    return [empty("Migrations are found by `otter run`. None is running, or its token lacks `otter = true`.")];
  const cards = listings.flatMap(({ matter, items, fault }) => [
    ...(fault ? [problem(`The migrations on ${matter.server} cannot be read`, fault)] : []),
    ...(items ?? []).map((job) => jobCard("article.card", `${job.subject} on ${matter.server}`, job, matter)),
  ]);
  return cards.length ? cards : [empty(`None on ${listings.map(({ matter }) => matter.server).join(", ")}.`)];
}

/** @param {Overview} overview @param {Cluster} cluster */
function clusterCard({ topics, is_admin }, { name, database, shard_keys, map, job }) {
  const keys = Object.entries(shard_keys).map(([table, key]) => (key ? `${table} by ${key}` : `${table} everywhere`));
  const shard = (/** @type {string} */ shard, /** @type {number} */ index) => {
    const topic = topics.find(({ topic }) => topic === shard.split("/")[0]);
    const standby = map.standbys?.[shard];
    return h(
      "li.node",
      {},
      h("span.kind", {}, `mod ${map.shards.length} = ${index}`),
      h("b", { title: shard }, shard),
      topic && h("small", {}, "lag ", lag(topic), ` · ${rate(rates.current(topic))}`),
      standby && h("small", {}, `standby ${standby}`),
    );
  };
  const about = h("span.quiet", {}, `database ${database}: ${keys.join(", ")}`);
  return h(
    "article.card",
    { "data-key": name },
    h("div.title", {}, h("b", {}, name), badge(`map version ${map.version}`, "idle"), about),
    h("ol.shards", {}, ...map.shards.map(shard)),
    job && jobCard("div.job", `reshard of ${name}`, job, is_admin && { kind: "reshard", cluster: name }),
  );
}

/** @param {string} tag @param {string} title @param {Job} job @param {Matter | false} matter unless it cannot be steered */
function jobCard(tag, title, job, matter) {
  const tone = job.fault ? "bad" : job.step === "switched" ? "good" : job.may_switch ? "warn" : "busy";
  const order = async () => (await confirm(title, job)) && post("switch", { matter, job: job.id });
  return h(
    tag,
    { "data-key": `${title} ${job.id}` },
    h(
      "div.title",
      {},
      h("b", {}, title),
      badge(job.step, tone),
      matter && job.may_switch && button("Switch", title, order),
    ),
    h("pre", {}, job.change),
    job.advice !== job.step && h("p", {}, ...prose(job.advice)),
    job.progress && bar(job.progress, job.running),
    job.fault && problem(job.running ? "It is trying again" : "It has stopped", job.fault),
  );
}

/** @param {Progress} progress @param {boolean} isRunning */
function bar({ rows, total_rows, rows_per_second }, isRunning) {
  const total = Math.max(total_rows, rows, 1);
  const pace =
    isRunning &&
    rows_per_second > 0 &&
    `, ${rate(rows_per_second)}, ${duration((total - rows) / rows_per_second)} left`;
  const words = h("span.quiet", {}, `${count(rows)} of about ${count(total)} rows`, pace);
  return h("div.progress", {}, h("progress", { value: rows, max: total }), words);
}

/** @param {string} title @param {Job} job @returns {Promise<boolean>} */
function confirm(title, { change }) {
  const dialog = byId("confirm", HTMLDialogElement);
  patch(byId("confirm-title", HTMLElement), `Switch ${title}?`);
  patch(
    byId("confirm-text", HTMLElement),
    h("code", {}, change),
    " takes effect for all clients, and cannot be cancelled afterward.",
  );
  byId("confirm-no", HTMLElement).onclick = () => dialog.close();
  byId("confirm-yes", HTMLElement).onclick = () => dialog.close("yes");
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}
