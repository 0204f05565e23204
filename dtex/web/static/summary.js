// The counts of labels, the accuracy estimate and the background work.

import { formatImageCount, formatNumber, formatPercent, getElement, setText } from "./dom.js";
import { state, subscribe } from "./state.js";

function describeEstimate({ correct_count, checked_count, skipped_count, lower_bound, upper_bound }) {
  const interval = `${formatPercent(lower_bound, Math.floor)} to ${formatPercent(upper_bound, Math.ceil)}`;
  const skipped = skipped_count ? `, ${formatNumber(skipped_count)} skipped` : "";
  const counts = `${formatNumber(correct_count)} right of ${formatNumber(checked_count)} checked at random${skipped}`;
  return `95% interval: ${interval}. ${counts}.`;
}

function renderEstimate() {
  const { estimate, pending_check_count, has_expired_checks } = state;
  const value = estimate ? formatPercent(estimate.correct_count / estimate.checked_count) : "not checked";
  const sentences = estimate ? [describeEstimate(estimate)] : [];
  if (pending_check_count) sentences.push(`${formatImageCount(pending_check_count)} will count once analysed.`);
  if (has_expired_checks) sentences.push("The earlier sample no longer represents the unlabelled images. Check again.");
  setText(getElement("accuracy"), value);
  setText(getElement("accuracy-detail"), sentences.join(" "));
}

function renderActivity() {
  const { activity, analysed_count, image_count } = state;
  const [text, progress] = getElement("activity").children;
  const sentences = [];
  if (state.is_training) sentences.push("Training…");
  if (activity) sentences.push(`${activity.title}…`);
  if (analysed_count && !state.is_complete) {
    sentences.push(`Working with ${formatNumber(analysed_count)} of ${formatImageCount(image_count)} meanwhile.`);
  }
  setText(text, sentences.join(" ") || `${formatImageCount(image_count)}. Labels are saved in ${state.list_name}.`);
  progress.hidden = !activity;
  progress.value = activity?.fraction ?? 0;
}

subscribe(() => {
  document.title = `${state.list_name} – dtex review`;
  setText(getElement("given-count"), formatNumber(state.view_counts.given));
  setText(getElement("predicted-count"), formatNumber(state.predicted_count));
  setText(getElement("inferred-count"), formatNumber(state.inferred_count));
  renderEstimate();
  renderActivity();
});
