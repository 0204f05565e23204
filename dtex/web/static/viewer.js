// The grid's current image in large, beside the examples behind its label and its most similar images.

import { getJson } from "./api.js";
import { createElement, getElement, setText, updateChildren } from "./dom.js";
import { grid } from "./grid.js";
import { createCaption, createImage, describeLabel } from "./images.js";
import { page } from "./pages.js";

const viewer = getElement("viewer");
const neighboursElement = getElement("viewer-neighbours");
let shownImage = null;

function createSection(heading, images) {
  if (!images.length) return [];
  const figures = images.map((image) =>
    createElement("figure", { title: image.name }, createImage(image, "small"), createCaption(image)));
  return [createElement("h3", {}, heading), createElement("div", { className: "neighbours" }, ...figures)];
}

async function showNeighbours(image) {
  const label = image.label ?? image.prediction?.label ?? "";
  const result = await getJson(`images/${image.id}/neighbours`, { label }).catch(() => null);
  if (!result || image !== shownImage) return;
  neighboursElement.replaceChildren(
    ...createSection(`Nearest examples of ${label}`, result.examples),
    ...createSection("Nearest examples of other classes", result.counterexamples),
    ...createSection("Most similar images", result.similar),
  );
}

function render() {
  if (!viewer.open) return;
  const image = grid.currentImage;
  setText(getElement("viewer-name"), image?.name ?? "");
  setText(getElement("viewer-label"), image ? describeLabel(image) : getElement("placeholder").textContent);
  updateChildren(getElement("viewer-image"), [image?.id], () => (image ? [createImage(image, "large")] : []));
  if (image === shownImage) return;
  shownImage = image;
  neighboursElement.replaceChildren();
  // The neighbours' labels would influence a check.
  if (image && page.view !== "check") showNeighbours(image);
}

export function openViewer() {
  if (!grid.currentImage || viewer.open) return;
  shownImage = null;
  viewer.showModal();
  grid.setSelection([]);
}

grid.addEventListener("change", render);
grid.addEventListener("open", openViewer);
