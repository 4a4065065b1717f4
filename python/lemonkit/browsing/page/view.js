// Draws the state: the list of videos, the status lines, the timeline and the boxes.

import { MODES, draggedBox, element, frameCount, isInGallery, isKept, selectedFrames, state } from "./state.js";

// The timeline's strips, in pixels.
const WHOLE_HEIGHT = { top: 0, height: 44 };
const FRAME_STRIP = { top: 4, height: 26 };
const VERDICT_STRIP = { top: 34, height: 8 };

/** Show a line of text under the timeline. */
export function showMessage(text) {
  element("message").textContent = text;
  element("sheet-message").textContent = text;
  element("gallery-message").textContent = text;
}

/** Fill the list of cases and the suggested procedures. A click on a video calls `onClick` with its number. */
export function renderOverview(onClick) {
  const { cases } = state.overview;
  const hasCases = cases.length < state.overview.videos.length || state.overview.videos.some((video) => video.case);
  for (const videoNumbers of cases) {
    const videos = videoNumbers.map((videoNumber) => state.overview.videos[videoNumber]);
    const names = [...new Set(videos.map((video) => video.case).filter(Boolean))];
    if (hasCases) {
      const heading = document.createElement("li");
      heading.className = "case";
      heading.textContent = names.length > 0 ? `Case ${names.join(", ")}` : "A case with no name";
      element("videos").append(heading);
    }
    for (const videoNumber of videoNumbers) {
      element("videos").append(videoItem(videoNumber, onClick));
    }
  }
  for (const name of state.overview.procedures) {
    element("known-procedures").append(new Option(name));
  }
}

function videoItem(videoNumber, onClick) {
  const video = state.overview.videos[videoNumber];
  const outcome = video.reason ?? `${video.kept} of ${video.sampled} kept`;
  const details = document.createElement("small");
  details.textContent = [video.id.slice(0, 8), video.piece && `piece ${video.piece}`, outcome].filter(Boolean).join(" · ");
  const item = document.createElement("li");
  item.id = `video-${videoNumber}`;
  item.title = video.name;
  item.append(video.name, details);
  item.onclick = () => onClick(videoNumber);
  return item;
}

/** Highlight the current video in the list. */
export function highlightVideo() {
  element("videos").querySelector(".current")?.classList.remove("current");
  const item = element(`video-${state.videoNumber}`);
  item.classList.add("current");
  item.scrollIntoView({ block: "nearest" });
}

/** Fill the form with the current video's labels. */
export function renderLabels() {
  element("procedures").value = state.video.procedures.join(", ");
  element("robotic").value = String(state.video.robotic);
}

/** Show the mode, and the progress in it. */
export function renderMode() {
  for (const mode of MODES) {
    element(mode).classList.toggle("current", mode === state.mode);
  }
  document.body.classList.toggle("in-grid", state.mode === "grid");
  document.body.classList.toggle("in-gallery", isInGallery());
  element("progress").textContent = isInGallery() ? "" : progressText();
}

/** Draw all that depends on the current frame, apart from its image. */
export function render() {
  renderMode();
  renderOutcome();
  element("details").textContent = frameDetails();
  element("scope").textContent = scopeTitle();
  renderTimeline();
  renderBoxes();
}

/** Say whether the frame is kept, and why. For a video that was not sampled, say it of the video. */
function renderOutcome() {
  const { video, frame } = state;
  let kept = video.video_action === "keep";
  let hasVerdict = video.video_action !== null;
  let reason = state.overview.videos[state.videoNumber].reason;
  if (frameCount() > 0) {
    kept = isKept(frame);
    hasVerdict = video.video_action === "reject" || video.frame_actions[frame] !== 0;
    reason = video.reason[frame];
  }
  const outcome = kept ? "Kept" : "Rejected";
  element("outcome").className = kept ? "kept" : "rejected";
  element("outcome").textContent = hasVerdict ? `${outcome} by you` : `${outcome}: ${reason}`;
}

function frameDetails() {
  if (frameCount() === 0) return "This video was not sampled. These are 16 of its frames.";
  const { video, frame } = state;
  const details = [`${video.time[frame].toFixed(1)} s`, `frame ${frame + 1} of ${frameCount()}`];
  for (const [filterName, scores] of Object.entries(video.scores)) {
    details.push(`${filterName} ${scores[frame].toFixed(2)}`);
  }
  return details.join(" · ");
}

function scopeTitle() {
  if (state.spanStart === null) return "This frame";
  const [first, last] = selectedFrames();
  return `Frames ${first + 1} to ${last + 1}`;
}

function progressText() {
  if (state.mode === "browse") return `Verdicts on this video: ${state.video.verdict_count}`;
  if (state.mode === "uncertain") {
    const total = state.overview.uncertain.length;
    return `${Math.min(state.queueIndex + 1, total)} of ${total}`;
  }
  const { checked, misses, low, high } = state.audit;
  if (checked === 0 && state.mode === "grid") return "No frame has been checked yet.";
  if (checked === 0) return "Reject each frame that shows what it should not, outside the masks. Keep the others.";
  const interval = `95% interval ${percent(low)} to ${percent(high)}`;
  return `${misses} missed in ${checked}: ${percent(misses / checked)} (${interval})`;
}

function percent(fraction) {
  return `${(100 * fraction).toFixed(1)}%`;
}

function renderTimeline() {
  const canvas = element("timeline");
  canvas.width = canvas.clientWidth; // this also clears it
  if (frameCount() === 0) return;
  const context = canvas.getContext("2d");
  const frameWidth = canvas.width / frameCount();

  function fillFrames(first, last, { top, height }) {
    context.fillRect(Math.floor(first * frameWidth), top, Math.ceil((last - first + 1) * frameWidth), height);
  }

  // Rejected frames are drawn last, so that a single one shows in a long video.
  for (const kept of [true, false]) {
    const action = kept ? 1 : -1;
    context.fillStyle = getComputedStyle(document.body).getPropertyValue(kept ? "--kept" : "--rejected");
    for (let frame = 0; frame < frameCount(); frame++) {
      if (isKept(frame) === kept) fillFrames(frame, frame, FRAME_STRIP);
      if (state.video.frame_actions[frame] === action) fillFrames(frame, frame, VERDICT_STRIP);
    }
  }

  const [first, last] = selectedFrames();
  context.fillStyle = "#fff6";
  fillFrames(first, last, WHOLE_HEIGHT);
  context.fillStyle = "#fff";
  context.fillRect((state.frame + 0.5) * frameWidth - 1, WHOLE_HEIGHT.top, 2, WHOLE_HEIGHT.height);
}

/** Draw the filters' boxes, the reviewer's, and the one that is being drawn. */
export function renderBoxes() {
  const { video, frame } = state;
  const width = element("image").naturalWidth || 1;
  const height = element("image").naturalHeight || 1;
  const time = video.time[frame];

  element("boxes").replaceChildren();
  for (const [left, top, right, bottom] of video.boxes[frame] ?? []) {
    addBox("mask", [left / width, top / height, right / width, bottom / height]);
  }
  for (const { box, span } of video.drawn_boxes) {
    const coversFrame = span === null || (span[0] <= time && time <= span[1]);
    if (coversFrame) addBox("drawn", box);
  }
  if (state.drag) addBox("drawn", draggedBox());
}

/** Add a box, in fractions of the image, with a CSS class. */
function addBox(className, [left, top, right, bottom]) {
  const svg = element("boxes");
  const rect = document.createElementNS(svg.namespaceURI, "rect");
  const fractions = { x: left, y: top, width: right - left, height: bottom - top };
  for (const [name, fraction] of Object.entries(fractions)) {
    rect.setAttribute(name, `${100 * fraction}%`);
  }
  rect.setAttribute("class", className);
  svg.append(rect);
}
