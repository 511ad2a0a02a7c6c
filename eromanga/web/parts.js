// What several views are made of.

/** @import { Fault, Reader, Topic } from "./broker.js" */
/** @import { Child } from "./dom.js" */
import { h } from "./dom.js";
import { duration } from "./words.js";

const LATE_SECONDS = 10;
export const FAR_BEHIND_SECONDS = 300;

/** @type {Record<string, string>} */
const TONES = {
  following: "good",
  copying: "busy",
  starting: "busy",
  paused: "idle",
  retrying: "warn",
  not_running: "bad",
  stopped: "bad",
};

/** @param {string} text @param {string} tone */
export const badge = (text, tone) => h(`span.badge.${tone}`, {}, text.replaceAll("_", " "));

/** A warehouse writes only now and then, so it is always somewhat behind. @param {Topic | Reader} subject */
export const isLate = (subject) =>
  (subject.lag_seconds ?? 0) >=
  ("sink" in subject && subject.sink?.type === "warehouse" ? FAR_BEHIND_SECONDS : LATE_SECONDS);

/** @param {Reader} reader */
const isBehind = (reader) => reader.state === "following" && isLate(reader);

/** @param {Reader} reader */
export const toneOf = (reader) => (isBehind(reader) ? "warn" : (TONES[reader.state] ?? "idle"));

/** @param {Reader} reader */
export function stateBadge(reader) {
  if (reader.paused && ["following", "copying"].includes(reader.state)) return badge("pausing", "idle");
  return badge(isBehind(reader) ? "behind" : reader.state, toneOf(reader));
}

/** @param {Topic | Reader} subject */
export const lag = (subject) =>
  h(isLate(subject) ? "span.late" : "span", {}, subject.lag_seconds === null ? "–" : duration(subject.lag_seconds));

/** Sets what stands between backticks as code. @param {string} text */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));

/** @param {string} title @param {Fault} fault @param {Child[]} buttons */
export function problem(title, { error, fix }, ...buttons) {
  const text = [
    h("h3", {}, title),
    h("p.error", {}, ...prose(error)),
    h("p.fix", {}, h("b", {}, "Fix: "), ...prose(fix)),
  ];
  return h("div.problem", { "data-key": title }, h("div", {}, ...text), h("div.buttons", {}, ...buttons));
}

/** @param {string} title @param {Child[]} children */
export const section = (title, ...children) => h("section", { "data-key": title }, h("h2", {}, title), ...children);

/** @param {string} text */
export const empty = (text) => h("p.card.empty", {}, ...prose(text));

/**
 * The page hears of the press by an `order` event, and shows how `order` ends.
 * @param {string} verb @param {string} subject @param {() => Promise<unknown>} order
 */
export function button(verb, subject, order) {
  const label = `${verb} ${subject}`;
  const element = h(verb === "Pause" ? "button" : "button.primary", { "aria-label": label, "data-key": label }, verb);
  element.onclick = () => document.dispatchEvent(new CustomEvent("order", { detail: { label, outcome: order() } }));
  return element;
}
