// Signs in, asks the broker again and again, and draws the view that the address names.

/** @import { Fault, Listing, Overview } from "./broker.js" */
/** @import { Child } from "./dom.js" */
import { faultOf, hasToken, parseExactly, Refusal, request, setToken } from "./broker.js";
import { conflictsView } from "./conflicts.js";
import { byId, h, patch } from "./dom.js";
import { followEvents } from "./events.js";
import { clustersView, migrationsView } from "./jobs.js";
import { overviewView, problems } from "./overview.js";
import { badge, empty, problem, section } from "./parts.js";
import * as rates from "./rates.js";
import { counted } from "./words.js";

const VIEWS = ["overview", "events", "conflicts", "jobs"];
const OVERVIEW_EVERY_MS = 1000;
/** Each of these makes otter sign in to its servers. */
const LISTING_EVERY_MS = 3000;

const signIn = byId("sign-in", HTMLFormElement);
const main = document.getElementsByTagName("main")[0] ?? document.body;

/** @type {Overview | null} */
let overview = null;
/** Why there is no fresh overview. @type {Fault | null} */
let outage = null;
/** The last button's, if the broker refused it. @type {{ label: string, fault: Fault } | null} */
let refusal = null;
/** What otter has said, by view. @type {Map<string, Listing<any, any>[] | Fault>} */
const listings = new Map();

const view = () => VIEWS.find((name) => location.hash === `#${name}`) ?? "overview";

async function loadOverview() {
  try {
    const fresh = /** @type {Overview} */ (await (await request("overview")).json());
    rates.note(fresh);
    if (!overview) askOtter();
    [overview, outage] = [fresh, null];
  } catch (error) {
    outage = faultOf(error);
    if (error instanceof Refusal && error.status === 401) {
      outage = hasToken() ? { error: "the broker has no such token", fix: "give one from its configuration" } : null;
      [overview, signIn.hidden] = [null, false];
      setToken(null);
    }
  }
}

async function loadListing() {
  const name = view();
  if (!overview?.is_admin || (name !== "conflicts" && name !== "jobs")) return;
  const load = async () =>
    name === "conflicts" ? parseExactly(await (await request(name)).text()) : (await request("migrations")).json();
  listings.set(name, await load().catch(faultOf));
}

/** @param {string} name @param {(listings: Listing<any, any>[]) => Child[]} show */
function listed(name, show) {
  const known = listings.get(name);
  if (!overview?.is_admin) return [empty("Only an admin's token sees these.")];
  if (!known) return [empty("Asking otter…")];
  return Array.isArray(known) ? show(known) : [problem("Otter cannot be asked", known)];
}

function draw() {
  const [shown, found] = [view(), overview ? problems(overview).length : 0];
  const verdict = outage ? "no answer" : found ? counted(found, "problem") : "no problem";
  patch(byId("verdict", HTMLElement), overview && badge(verdict, outage || found ? "bad" : "good"));
  document.title = overview && (outage || found) ? `${verdict} · eromanga` : "eromanga";
  patch(
    byId("notice", HTMLElement),
    outage && problem(overview ? "What you see is out of date" : "The broker cannot be read", outage),
    refusal && problem(`${refusal.label} has failed`, refusal.fault),
  );
  byId("sign-out", HTMLElement).hidden = !hasToken();
  main.hidden = !overview;
  main.classList.toggle("stale", outage !== null);
  for (const name of VIEWS) byId(`${name}-view`, HTMLElement).hidden = name !== shown;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#${shown}` ? "page" : null;
  }

  followEvents(shown === "events" && !document.hidden ? overview : null);
  const container = byId(`${shown}-view`, HTMLElement);
  if (!overview) return;
  if (shown === "overview") patch(container, ...overviewView(overview));
  if (shown === "conflicts") patch(container, h("div", {}, ...listed(shown, conflictsView)));
  if (shown === "jobs")
    patch(container, clustersView(overview), section("Migrations", ...listed(shown, migrationsView)));
}

/**
 * Loads and draws for ever, one request at a time, but not in a tab that no one sees.
 * @param {() => Promise<void>} load @param {number} everyMs
 * @returns {() => void} begins the next round at once
 */
function poll(load, everyMs) {
  let rest = Promise.withResolvers();
  (async () => {
    for (;;) {
      rest = Promise.withResolvers();
      if (!document.hidden && signIn.hidden) await load().then(draw).catch(reportError);
      setTimeout(rest.resolve, everyMs);
      await rest.promise;
    }
  })();
  return () => rest.resolve(null);
}

const askBroker = poll(loadOverview, OVERVIEW_EVERY_MS);
const askOtter = poll(loadListing, LISTING_EVERY_MS);

function refresh() {
  draw();
  askBroker();
  askOtter();
}

signIn.onsubmit = (event) => {
  event.preventDefault();
  setToken(byId("token", HTMLInputElement).value.trim());
  signIn.reset();
  signIn.hidden = true;
  refresh();
};

byId("sign-out", HTMLElement).onclick = () => {
  setToken(null);
  location.reload();
};

document.addEventListener("order", async (event) => {
  const { label, outcome } = /** @type {CustomEvent<{ label: string, outcome: Promise<unknown> }>} */ (event).detail;
  refusal = await outcome.then(
    () => null,
    (error) => ({ label, fault: faultOf(error) }),
  );
  refresh();
});

addEventListener("hashchange", () => {
  refusal = null;
  refresh();
});
document.addEventListener("visibilitychange", refresh);
