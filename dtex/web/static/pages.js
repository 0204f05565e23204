// Which images the grid shows: a view, a class within it, and an offset.

import { getJson } from "./api.js";
import { createCount, createElement, createName, formatNumber, getElement } from "./dom.js";
import { setText, showError, updateChildren } from "./dom.js";
import { grid, isUndecided } from "./grid.js";
import { state, subscribe } from "./state.js";

const NO_PREDICTIONS = "Label some suggested images first. Predictions then appear here.";

// `isMember` tells whether an image that the view has listed still belongs in it.
const VIEWS = {
  suggested: {
    description: "The images most worth labelling next. Press a class's number, or L to name a new class.",
    placeholder: "No image is left to suggest.",
    isMember: isUndecided,
  },
  predicted: {
    description: "Least certain first. Correct the wrong ones, then accept the rest.",
    placeholder: "No image awaits review in this class.",
    isMember: isUndecided,
    classCountKey: "predicted_count",
    needsPredictions: true,
  },
  unfamiliar: {
    description: "Unlike every class so far, most unusual first. They may be of a new class.",
    placeholder: "No image is unfamiliar.",
    isMember: isUndecided,
    needsPredictions: true,
  },
  given: {
    description: "Your labels, newest first. Label an image again to correct it.",
    placeholder: "No image has been labelled here yet.",
    isMember: (image) => image.label === page.label,
    classCountKey: "given_count",
  },
  check: {
    description:
      "Label about 50 random images. Their predictions are hidden, and the model does not learn from them.",
    placeholder: "No image is left to check.",
    isMember: isUndecided,
    needsPredictions: true,
  },
  skipped: {
    description: "These are not suggested again. Label one, or clear it to have it back.",
    placeholder: "No image is skipped.",
    isMember: (image) => image.is_skipped,
  },
  unreadable: {
    description: "dtex cannot use these files. Open one for the reason.",
    placeholder: "Every image is readable.",
    isMember: () => true,
  },
};

/** `total` is the size of the view when the page was loaded. */
export let page = { view: "suggested", label: "", offset: 0, total: 0, pageSize: 0 };
let isLoading = false;
let loadCount = 0;
let loadedVersion = null;

const getVersion = () => `${state?.label_version} ${state?.analysis_version}`;
const listTabs = () => [...getElement("tabs").children];
const countMembers = () => grid.images.filter(VIEWS[page.view].isMember).length;
const getCyclicItem = (items, index, step) => items.at((index + step) % items.length);

function listFilterClasses(view) {
  const countKey = VIEWS[view].classCountKey;
  return countKey ? state.classes.map(({ name, [countKey]: count }) => ({ name, count })) : [];
}

async function loadPage(newPage, path, query) {
  const loadIndex = ++loadCount;
  page = newPage;
  isLoading = true;
  loadedVersion = getVersion();
  grid.setImages([]);
  const result = await getJson(path, query).catch((error) => showError("action-error", error.message));
  if (loadIndex !== loadCount) return;
  isLoading = false;
  page = { ...page, total: result?.total ?? page.total, pageSize: result?.page_size ?? page.pageSize };
  grid.setImages(result?.images ?? [], { isSingle: page.view === "check" });
  getElement("class-filter").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

/** Show a view. Without a known `label`, one with classes opens on the first class that has images. */
export function showView(view, label = "", offset = 0) {
  const classes = listFilterClasses(view);
  const shownClass = classes.find(({ name }) => name === label) ?? classes.find(({ count }) => count);
  const query = { label: shownClass?.name ?? "", offset };
  return loadPage({ view, ...query, total: 0, pageSize: 0 }, `views/${view}`, query);
}

/** Show the images of an earlier page again. */
export const restorePage = (earlierPage, ids) =>
  loadPage(earlierPage, "images", { ids: ids.join(","), view: earlierPage.view });

export const hasNextPage = () => page.view !== "check" && page.offset + grid.images.length < page.total;
export const showNextPage = () => showView(page.view, page.label, page.offset + countMembers());
export const showPreviousPage = () => showView(page.view, page.label, Math.max(0, page.offset - page.pageSize));

/** Go on once every image on the page has left the view. After a class's last image, go to the next class. */
export async function advanceIfFinished() {
  const isFinished = page.view === "check" || !countMembers(); // only the server knows which check is next
  if (!grid.images.length || !isFinished || grid.images.some((image) => image.isSaving)) return;
  if (page.view === "suggested" || !(page.offset || hasNextPage())) {
    const otherClass = listFilterClasses(page.view).find(({ name, count }) => count && name !== page.label);
    await showView(page.view, otherClass?.name ?? page.label);
  } else {
    await (hasNextPage() ? showNextPage() : showPreviousPage());
  }
}

export function cycleView(step) {
  const views = listTabs().filter((tab) => !tab.hidden).map((tab) => tab.dataset.view);
  showView(getCyclicItem(views, views.indexOf(page.view), step));
}

export function cycleClass(step) {
  const names = listFilterClasses(page.view).map(({ name }) => name);
  if (names.length) showView(page.view, getCyclicItem(names, names.indexOf(page.label), step));
}

function getPlaceholder() {
  const view = VIEWS[page.view];
  if (isLoading) return "Loading…";
  if (page.view === "suggested" && !state.analysed_count) return "Choosing the first images to label…";
  if (view.needsPredictions && state.is_training) return "Training…";
  if (view.needsPredictions && !state.has_predictions) return NO_PREDICTIONS;
  return view.placeholder;
}

function createFilterButton({ name, count }) {
  const properties = { ariaCurrent: name === page.label, onclick: () => showView(page.view, name) };
  return createElement("button", properties, createName(name), createCount(count));
}

function render() {
  for (const tab of listTabs()) {
    const view = tab.dataset.view;
    tab.ariaCurrent = view === page.view;
    if (view in state.view_counts) setText(tab.lastElementChild, formatNumber(state.view_counts[view]));
    if (view === "skipped" || view === "unreadable") tab.hidden = !state.view_counts[view] && view !== page.view;
  }
  const classes = listFilterClasses(page.view);
  getElement("class-filter").hidden = !classes.length;
  updateChildren(getElement("class-filter"), [classes, page.label], () => classes.map(createFilterButton));
  setText(getElement("view-description"), VIEWS[page.view].description);
  getElement("placeholder").hidden = grid.images.length > 0;
  setText(getElement("placeholder"), getPlaceholder());
  const range = `${formatNumber(page.offset + 1)}–${formatNumber(page.offset + grid.images.length)}`;
  const hasPosition = grid.images.length && !["suggested", "check"].includes(page.view);
  setText(getElement("position"), hasPosition ? `${range} of ${formatNumber(page.total)}` : "");
}

for (const tab of listTabs()) tab.onclick = () => showView(tab.dataset.view);
grid.addEventListener("change", render);
subscribe(() => {
  const isChanged = getVersion() !== loadedVersion;
  // A renamed or merged class must not be accepted under its old name.
  const names = new Set(state.classes.map(({ name }) => name));
  const hasRemovedClass = (page.label && !names.has(page.label)) || grid.images.some(
    (image) => image.prediction && !names.has(image.prediction.label));
  if (isChanged && !isLoading && (!grid.images.length || hasRemovedClass)) showView(page.view, page.label);
  render();
});
