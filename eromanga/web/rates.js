// Rates, from how the offsets move between overviews.

/** @import { Overview, Reader, Topic } from "./broker.js" */
/** @typedef {{ seconds: number, offset: number }} Sample */

const SAMPLES_MAX = 60;
const SMOOTHED_SAMPLES = 3;

/** @type {Map<string, Sample[]>} */
let samples = new Map();

/** @param {Topic | Reader} subject */
const key = (subject) => ("subscription" in subject ? `reader ${subject.subscription}` : `topic ${subject.topic}`);

/** @param {Overview} overview */
export function note({ topics, readers }) {
  const seconds = performance.now() / 1000;
  /** @param {Topic | Reader} subject @returns {[string, Sample[]]} */
  const extended = (subject) => {
    const offset = "subscription" in subject ? subject.acknowledged : subject.end;
    // A seek backward begins a new series.
    const earlier = samples.get(key(subject))?.filter((sample) => sample.offset <= offset) ?? [];
    return [key(subject), [...earlier, { seconds, offset }].slice(-SAMPLES_MAX)];
  };
  samples = new Map([...topics, ...readers].map(extended));
}

/** Offsets a second, the oldest first. @param {Topic | Reader} subject */
export function history(subject) {
  const all = samples.get(key(subject)) ?? [];
  return all.slice(1).map((last, index) => {
    const first = all[Math.max(0, index + 1 - SMOOTHED_SAMPLES)] ?? last;
    return (last.offset - first.offset) / (last.seconds - first.seconds);
  });
}

/** @param {Topic | Reader} subject */
export const current = (subject) => history(subject).at(-1) ?? null;
