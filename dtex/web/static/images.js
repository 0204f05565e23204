// Image elements and their captions.

import { createElement, createName, formatPercent } from "./dom.js";
import { setClassColour } from "./state.js";

// A browser opens six connections to a host. Slow images must leave some for saving labels.
const MAX_CONCURRENT_LOADS = 3;
const pendingLoads = [];
let activeLoadCount = 0;

function startLoads() {
  while (activeLoadCount < MAX_CONCURRENT_LOADS && pendingLoads.length) {
    const { element, url } = pendingLoads.shift();
    if (!element.isConnected) continue;
    activeLoadCount += 1;
    element.onload = element.onerror = (event) => {
      if (event.type === "error") Object.assign(element, { className: "failed", alt: "This image cannot be read." });
      activeLoadCount -= 1;
      startLoads();
    };
    element.src = url;
  }
}

/** Return an element that loads the image once it is in the document. `size` is "small" or "large". */
export function createImage(image, size) {
  const element = createElement("img", { alt: "", draggable: false });
  const load = { element, url: `images/${image.id}/${size}` };
  if (size === "large") pendingLoads.unshift(load);
  else pendingLoads.push(load);
  queueMicrotask(startLoads);
  return element;
}

/** Describe an image's label, or else its prediction, in words. */
export function describeLabel(image) {
  if (image.error) return `Unreadable: ${image.error}`;
  if (image.label !== null) return `Labelled ${image.label}`;
  const prefix = image.is_skipped ? "Skipped. " : "";
  if (!image.prediction) return `${prefix}No label`;
  const { label, confidence, is_unfamiliar } = image.prediction;
  return `${prefix}${is_unfamiliar ? "Unfamiliar; nearest to" : "Predicted"} ${label}, ${formatPercent(confidence)}`;
}

/** Return the strip under an image: filled for a given label, and dashed for a predicted one. */
export function createCaption(image) {
  const caption = createElement("div", { className: "caption" });
  if (image.isSaving) {
    caption.append("Saving…");
  } else if (image.label !== null) {
    caption.classList.add("given");
    caption.append(createName(image.label), "✓");
    setClassColour(caption, image.label);
  } else if (image.is_skipped) {
    caption.append("Skipped");
  } else if (image.prediction) {
    const { label, confidence, is_unfamiliar } = image.prediction;
    caption.classList.add("predicted");
    caption.append(createName(label), is_unfamiliar ? "?" : formatPercent(confidence));
    setClassColour(caption, label);
  } else if (image.error) {
    caption.append(createName(image.name.split("/").at(-1)));
  }
  return caption;
}
