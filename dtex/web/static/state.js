// The server's summary of the session, which every part of the page renders from.

import { getJson } from "./api.js";
import { showError } from "./dom.js";

const POLL_INTERVAL_MS = 700;
const GOLDEN_ANGLE = 137.5;

export let state = null;
const listeners = [];
let requestCount = 0;
let appliedRequestIndex = 0;

/** Call `listener(previousState)` after each update of `state`. */
export const subscribe = (listener) => listeners.push(listener);

export async function refreshState() {
  const requestIndex = ++requestCount;
  let newState;
  try {
    newState = await getJson("state");
  } catch (error) {
    showError("server-error", error.message);
    return;
  }
  if (requestIndex < appliedRequestIndex) return;
  appliedRequestIndex = requestIndex;
  const previousState = state;
  state = newState;
  showError("server-error", state.error ?? "");
  for (const listener of listeners) listener(previousState);
}

export async function pollState() {
  await refreshState();
  setTimeout(pollState, POLL_INTERVAL_MS);
}

/** Give `element` the colour of a class. White text on it has a contrast of at least 4.5. */
export function setClassColour(element, name) {
  const index = state.classes.findIndex((entry) => entry.name === name);
  element.style.setProperty("--class-colour", `oklch(0.5 0.12 ${250 + index * GOLDEN_ANGLE})`);
}
