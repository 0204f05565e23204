// Changes to labels and classes. They are sent one at a time, in order, and shown once the server has stored them.

import { getJson, postJson } from "./api.js";
import { formatImageCount, getElement, setText, showError } from "./dom.js";
import { grid } from "./grid.js";
import { advanceIfFinished, page, restorePage } from "./pages.js";
import { refreshState, state, subscribe } from "./state.js";

const undoStack = [];
const redoStack = [];
let queue = Promise.resolve();
let pendingCount = 0;

export const canUndo = () => undoStack.length + pendingCount > 0;

/** Run `action` after the earlier ones, and resolve to whether it succeeded. An error stays until the next action. */
function enqueue(action) {
  pendingCount += 1;
  showError("action-error", "");
  queue = queue.then(async () => {
    try {
      await action();
      return true;
    } catch (error) {
      showError("action-error", `Not saved. ${error.message}`);
      return false;
    } finally {
      pendingCount -= 1;
      grid.render();
    }
  });
  return queue;
}

function showResult(result, notice) {
  grid.updateLabels(result.images);
  setText(getElement("notice"), notice);
  if (result.conflict_count) {
    const subject = formatImageCount(result.conflict_count);
    showError("action-error", `${subject} had been changed elsewhere, and kept the label from there.`);
  }
}

const getLocation = () => ({ page, ids: grid.images.map((image) => image.id) });

function recordEdit(result, description, location) {
  if (result.edit_id !== null) {
    undoStack.push({ editId: result.edit_id, description, location });
    redoStack.length = 0;
  }
  showResult(result, `${description}.`);
}

/** Give each image the label `getLabel(image)`. With null, skip it or clear it. */
export function labelImages(targets, getLabel, describeEdit, { isSkipped = false } = {}) {
  // A key that was meant for the next page's first image must not relabel the last one of this page.
  const images = targets.filter((image) => !image.isSaving);
  if (!images.length) return;
  const location = getLocation();
  for (const image of images) image.isSaving = true;
  grid.advanceCursor();
  enqueue(async () => {
    const changes = images.map((image) => ({ id: image.id, label: getLabel(image), expected_label: image.label }));
    let result;
    try {
      result = await postJson("labels", { changes, is_skipped: isSkipped, is_check: location.page.view === "check" });
      // The page may have changed meanwhile, and a later edit of these images needs their stored labels.
      for (const [index, image] of images.entries()) image.label = result.images[index].label;
      if (changes.some(({ label }) => label !== null && !state.classes.some(({ name }) => name === label))) {
        await refreshState();
      }
    } finally {
      for (const image of images) image.isSaving = false;
    }
    recordEdit(result, describeEdit(formatImageCount(images.length - result.conflict_count)), location);
    refreshState();
    if (page === location.page) advanceIfFinished();
  });
}

/** Add, rename or delete a class. */
export function editClass(path, body, description) {
  return enqueue(async () => {
    recordEdit(await postJson(path, body), description, null);
    await refreshState();
  });
}

function revertEdit(sourceStack, targetStack, verb) {
  enqueue(async () => {
    const entry = sourceStack.at(-1);
    if (!entry) return;
    const result = await postJson("undo", { edit_id: entry.editId });
    sourceStack.pop();
    if (result.edit_id !== null) targetStack.push({ ...entry, editId: result.edit_id });
    showResult(result, `${verb}: ${entry.description}.`);
    await refreshState();
    if (!entry.location) return;
    if (page.view !== entry.location.page.view || getLocation().ids.join() !== entry.location.ids.join()) {
      await restorePage(entry.location.page, entry.location.ids);
    }
    const ids = new Set(result.images.map((image) => image.id));
    grid.setCursor(grid.images.findIndex((image) => ids.has(image.id)));
    advanceIfFinished();
  });
}

export const undoEdit = () => revertEdit(undoStack, redoStack, "Undone");
export const redoEdit = () => revertEdit(redoStack, undoStack, "Redone");

// Show what another tab or process has labelled. It waits in the queue, so that it cannot overwrite a later edit.
subscribe((previousState) => {
  if (state.label_version === previousState?.label_version) return;
  queue = queue.then(async () => {
    if (!grid.images.length || pendingCount) return;
    const result = await getJson("images", { ids: getLocation().ids.join(","), view: page.view }).catch(() => null);
    if (result) grid.updateLabels(result.images);
  });
});

addEventListener("beforeunload", (event) => {
  if (pendingCount) event.preventDefault();
});
