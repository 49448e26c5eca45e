// The tree of processes, and their threads.

import { profile } from './profile.js';

/**
 * A thread of the system. The profile has one thread for each program that it executed, and for each of its names.
 * @typedef {{process: number, tid: number, name: string, threads: number[]}} Task
 */

/** @type {Map<string, Task>} */
const tasksById = new Map();
for (const [index, { process, tid, name }] of profile.threads.entries()) {
  const threads = [...(tasksById.get(`${process},${tid}`)?.threads ?? []), index];
  tasksById.set(`${process},${tid}`, { process, tid, name, threads });
}
export const TASKS = [...tasksById.values()].sort((a, b) => a.process - b.process || a.tid - b.tid);

/** @type {Map<string, Task[]>} A PID that was used twice has several tasks. */
const tasksBySender = new Map();
for (const task of TASKS) {
  const sender = `${profile.processes[task.process].pid},${task.tid}`;
  tasksBySender.set(sender, [...(tasksBySender.get(sender) ?? []), task]);
}

/** @param {import('./profile.js').Sender} sender */
export function threadsOfSender(sender) {
  return (tasksBySender.get(sender.join()) ?? []).flatMap((task) => task.threads);
}

/** @param {import('./profile.js').Sender} sender */
export function senderName([pid, tid]) {
  if (tid === 0) return `process ${pid}`;
  const name = tasksBySender.get(`${pid},${tid}`)?.[0].name;
  return name ? `${name} (${tid})` : `thread ${tid}`;
}

/** @param {import('./profile.js').Process} process */
export function processLabel({ name, subject }) {
  return subject ? `${name} ${subject}` : name;
}

/** Returns the index and depth of each process, with parents before their children. */
export function processPreorder() {
  const { processes } = profile;
  /** @type {number[][]} */
  const children = processes.map(() => []);
  for (const [index, { parent }] of processes.entries()) {
    if (parent !== null) children[parent].push(index);
  }
  const all = [...processes.keys()];
  const visited = new Set();
  const order = [];
  // Reused PIDs can form a cycle of parents that no root reaches, so every process is tried too.
  for (const root of [...all.filter((index) => processes[index].parent === null), ...all]) {
    const pending = [{ index: root, depth: 0 }];
    for (let next = pending.pop(); next; next = pending.pop()) {
      if (visited.has(next.index)) continue;
      visited.add(next.index);
      order.push(next);
      for (const index of children[next.index].toReversed()) pending.push({ index, depth: next.depth + 1 });
    }
  }
  return order;
}

/**
 * Returns the threads of a process and of all its descendants.
 * @param {number} process
 */
export function threadsOfFamily(process) {
  const order = processPreorder();
  const first = order.findIndex(({ index }) => index === process);
  const end = order.findIndex(({ depth }, at) => at > first && depth <= order[first].depth);
  const family = new Set(order.slice(first, end < 0 ? undefined : end).map(({ index }) => index));
  return TASKS.filter((task) => family.has(task.process)).flatMap((task) => task.threads);
}

/** @type {Map<import('./profile.js').Metric, number[]>} */
const totalsByMetric = new Map();

/**
 * Returns each thread's sum of a metric over the whole capture.
 * @param {import('./profile.js').Metric} metric
 */
export function threadTotals(metric) {
  const { firstRow, value } = metric;
  const totals =
    totalsByMetric.get(metric) ??
    profile.threads.map((_, thread) => {
      let sum = 0;
      for (let row = firstRow[thread]; row < firstRow[thread + 1]; row++) sum += value[row];
      return sum;
    });
  totalsByMetric.set(metric, totals);
  return totals;
}
