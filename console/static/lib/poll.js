const alarm = new EventTarget();
const MAX_PAUSE_MS = 30_000;

document.addEventListener("visibilitychange", pollNow);

/**
 * Repeats `work` while the tab is visible, until `signal` aborts. Slow work is repeated less
 * often, so that watching a costly view does not keep the server busy.
 * @param {AbortSignal} signal
 * @param {number} intervalMs
 * @param {() => Promise<void>} work must handle its own failures
 */
export async function poll(signal, intervalMs, work) {
  while (!signal.aborted) {
    const started = performance.now();
    if (!document.hidden) await work();
    const backoffMs = Math.min(3 * (performance.now() - started), MAX_PAUSE_MS);
    await pause(Math.max(intervalMs, backoffMs));
  }
}

/** Ends every poll's pause, so that the effect of an action shows at once. */
export function pollNow() {
  alarm.dispatchEvent(new Event("ring"));
}

/** @param {number} ms @returns {Promise<void>} */
function pause(ms) {
  return new Promise((resolve) => {
    const timer = setTimeout(end, ms);
    alarm.addEventListener("ring", end);
    function end() {
      clearTimeout(timer);
      alarm.removeEventListener("ring", end);
      resolve();
    }
  });
}
