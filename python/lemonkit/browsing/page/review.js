// The review page's entry point: turns keys, clicks and drags into requests to the server.

import { showGallery } from "./gallery.js";
import { gridVerdicts, showGrid } from "./grid.js";
import {
  clamp, draggedBox, element, frameCount, isInGallery, markShown, neighbourIn, selectedFrames, state, unseenRanges,
} from "./state.js";
import { highlightVideo, render, renderBoxes, renderLabels, renderMode, renderOverview, showMessage } from "./view.js";

const DEFAULT_ASPECT_RATIO = 16 / 9;
const MIN_BOX_SIDE = 0.005; // as a fraction of the image; anything smaller was a click
const FRAMES_PER_JUMP = 10;
// The keys that work in a grid or a gallery. The others would act on a frame that is not in view.
const GRID_KEYS = ["1", "2", "3", "4", "5", "c"];

// Requests.

async function get(path) {
  return parseResponse(await fetch(path));
}

async function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return parseResponse(await fetch(path, { method: "POST", headers, body: JSON.stringify(body) }));
}

async function parseResponse(response) {
  if (response.ok) return response.json();
  const body = await response.json().catch(() => ({}));
  throw new Error(body.error ?? response.statusText);
}

let lastAction = Promise.resolve();

/** Run an action after all earlier ones, so that a quick key never lands on a frame that has not been shown. */
function enqueue(action) {
  lastAction = lastAction.then(async () => {
    document.body.ariaBusy = "true";
    showMessage("");
    try {
      await action();
    } catch (error) {
      showMessage(`Not done: ${error.message}`);
    }
    document.body.ariaBusy = "false";
  });
}

// Moving.

/** Show a frame of a video, or the nearest one that it has. */
async function showFrame(videoNumber, frame) {
  if (videoNumber !== state.videoNumber) {
    state.video = await get(`videos/${videoNumber}`);
    state.videoNumber = videoNumber;
    state.spanStart = null;
    highlightVideo();
    renderLabels();
  }
  state.frame = clamp(frame, 0, frameCount() - 1);
  await loadImage();
  render();
}

/** Move to a frame of the current video. One beyond its ends is in the next or the previous piece of its recording. */
async function moveToFrame(frame) {
  const step = frame < 0 ? -1 : Number(frame >= frameCount());
  const piece = step === 0 ? undefined : neighbourIn(state.overview.recordings, step);
  if (piece === undefined) {
    await showFrame(state.videoNumber, frame);
  } else if (step < 0) {
    await showFrame(piece, state.overview.videos[piece].sampled + frame);
  } else {
    await showFrame(piece, frame - frameCount());
  }
}

async function loadImage() {
  const image = element("image");
  image.src = `videos/${state.videoNumber}/images/${state.frame}`;
  try {
    await image.decode();
    markShown(state.videoNumber, state.frame);
  } catch {
    showMessage("No image: its source file cannot be read.");
  }
  const aspectRatio = image.naturalHeight > 0 ? image.naturalWidth / image.naturalHeight : DEFAULT_ASPECT_RATIO;
  element("frame").style.setProperty("--aspect", aspectRatio);
}

/** Move through the mode's queue. When browsing, that is the video's frames, counted from `fromFrame`. */
async function advance(steps, fromFrame = state.frame) {
  if (state.mode === "browse") {
    await (steps === 0 ? showFrame(Math.max(state.videoNumber, 0), fromFrame) : moveToFrame(fromFrame + steps));
    return;
  }
  let position;
  if (state.mode === "audit") {
    state.audit = await get("audit");
    position = state.audit.next;
  } else {
    state.queueIndex = clamp(state.queueIndex + steps, 0, state.overview.uncertain.length);
    position = state.overview.uncertain[state.queueIndex];
  }
  if (position) {
    const [videoNumber, frame] = position;
    await showFrame(videoNumber, frame);
  } else {
    await showFrame(Math.max(state.videoNumber, 0), state.frame);
    showMessage("The queue is at its end.");
  }
}

async function switchMode(mode) {
  state.mode = mode;
  await advance(0);
}

async function openGrid(audit) {
  state.mode = "grid";
  state.audit = audit;
  renderMode();
  await showGrid();
  if (audit.grid.length === 0) showMessage("Every kept frame has been checked.");
}

async function confirmGrid() {
  if (state.mode !== "grid") return;
  const audit = await post("audit", gridVerdicts());
  state.video = await get(`videos/${state.videoNumber}`);
  await openGrid(audit);
}

async function openSimilar() {
  const { tiles } = await get(`videos/${state.videoNumber}/similar/${state.frame}`);
  openGallery("similar", "The most similar frames, spread over cases. Click one to open it.", tiles, browseTile);
}

/** Show a page of the clusters. While one is shown, go on to the next. */
async function openClusters() {
  const page = state.mode === "clusters" ? state.nextClusterPage : 0;
  const { tiles, pages } = await get(`clusters/${page}`);
  if (pages === 0) throw new Error("this data set's selection strategy makes no clusters");
  state.nextClusterPage = (page + 1) % pages;
  const paging = pages > 1 ? ` This is page ${page + 1} of ${pages}; press 5 for the next.` : "";
  const title = `One frame of each cluster, the largest first. Click one to see more.${paging}`;
  openGallery("clusters", title, tiles, (tile) => openCluster(tile.cluster, page));
}

async function openCluster(cluster, page) {
  const { tiles } = await get(`cluster/${cluster}`);
  state.nextClusterPage = page;
  openGallery("clusters", "Frames of one cluster. Click one to open it, or press 5 to go back.", tiles, browseTile);
}

function openGallery(mode, title, tiles, action) {
  state.mode = mode;
  showGallery(title, tiles, (tile) => enqueue(() => action(tile)));
  renderMode();
}

async function browseTile({ position: [videoNumber, frame] }) {
  state.mode = "browse";
  await showFrame(videoNumber, frame);
}

async function browseVideo(videoNumber) {
  if (videoNumber === undefined) return;
  state.mode = "browse";
  await showFrame(videoNumber, 0);
}

// Verdicts.

async function sendVerdict(verdict) {
  state.video = await post(`videos/${state.videoNumber}/verdicts`, verdict);
  state.spanStart = null;
  render();
}

/** Give a verdict on the selected frames, and move on. For a video that was not sampled, it is on the video. */
async function judgeFrames(verdict) {
  if (frameCount() === 0) {
    await sendVerdict(verdict);
    return;
  }
  const [first, last] = selectedFrames();
  const audit = isAuditedFrame(first, last);
  const unseen = verdict.action === "keep" ? unseenRanges(first, last) : [];
  await sendVerdict({ ...verdict, frames: [first, last], unseen, audit });

  const movesOn = state.mode === "audit" ? audit : verdict.action !== "box";
  if (movesOn) await advance(1, last);
  if (unseen.length > 0) showMessage("Only the frames that you have seen are kept. The others stay as they were.");
}

/** Return whether the selection is exactly the frame that was drawn at random. Only that one counts in the audit. */
function isAuditedFrame(first, last) {
  if (state.mode !== "audit" || state.audit.next === null) return false;
  const [videoNumber, frame] = state.audit.next;
  return videoNumber === state.videoNumber && first === frame && last === frame;
}

function toggleSpan() {
  state.spanStart = state.spanStart === null ? state.frame : null;
  render();
}

async function undoVerdict() {
  state.video = await post(`videos/${state.videoNumber}/undo`);
  if (state.audit) state.audit = await get("audit");
  renderLabels();
  render();
}

async function saveLabels() {
  const procedures = element("procedures").value;
  const robotic = JSON.parse(element("robotic").value);
  await sendVerdict({ action: "label", procedures, robotic });
  renderLabels();
  showMessage("Labels saved.");
}

async function saveBox(box, coversWholeVideo) {
  const [left, top, right, bottom] = box;
  if (Math.min(right - left, bottom - top) <= MIN_BOX_SIDE) {
    render();
  } else if (coversWholeVideo) {
    await sendVerdict({ action: "box", box });
  } else {
    await judgeFrames({ action: "box", box });
  }
}

async function finish() {
  await post("finish");
  document.body.className = "finished";
  document.body.textContent = "Finished. The command is applying your verdicts; you can close this page.";
}

// Input.

// By the button's id. Its `data-key` in index.html is its shortcut.
const BUTTON_ACTIONS = {
  uncertain: () => switchMode("uncertain"),
  browse: () => switchMode("browse"),
  audit: () => switchMode("audit"),
  grid: async () => openGrid(await get("audit")),
  clusters: openClusters,
  similar: openSimilar,
  confirm: confirmGrid,
  keep: () => judgeFrames({ action: "keep" }),
  reject: () => judgeFrames({ action: "reject" }),
  "keep-video": () => sendVerdict({ action: "keep" }),
  "reject-video": () => sendVerdict({ action: "reject" }),
  span: toggleSpan,
  next: () => advance(1),
  back: () => advance(-1),
  undo: undoVerdict,
  finish,
};

/** Return the action of a key press, or undefined if it has none. */
function actionOfKey({ key, shiftKey }) {
  const stride = shiftKey ? FRAMES_PER_JUMP : 1;
  switch (key) {
    case "ArrowLeft":
      return () => moveToFrame(state.frame - stride);
    case "ArrowRight":
      return () => moveToFrame(state.frame + stride);
    case "ArrowUp":
      return () => browseVideo(neighbourIn([state.overview.cases.flat()], -1));
    case "ArrowDown":
      return () => browseVideo(neighbourIn([state.overview.cases.flat()], 1));
  }
  // Caps Lock must not turn a verdict on a frame into one on a video.
  const shortcut = shiftKey ? key.toUpperCase() : key.toLowerCase();
  for (const button of document.querySelectorAll("[data-key]")) {
    if (button.dataset.key === shortcut) return BUTTON_ACTIONS[button.id];
  }
  return undefined;
}

function onKeyDown(event) {
  const isTyping = Boolean(event.target.form);
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const action = actionOfKey(event);
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not queue more than the page can show.
  if (event.repeat && (state.mode === "grid" || document.body.ariaBusy === "true")) return;
  const worksInGrid = GRID_KEYS.includes(event.key.toLowerCase());
  enqueue(async () => {
    if (worksInGrid || !(state.mode === "grid" || isInGallery())) await action();
  });
}

function onLabelsSubmit(event) {
  event.preventDefault();
  document.activeElement.blur(); // so that the shortcuts work again
  enqueue(saveLabels);
}

function onTimelineClick({ offsetX }) {
  const fraction = offsetX / element("timeline").clientWidth;
  enqueue(() => showFrame(state.videoNumber, Math.floor(fraction * frameCount())));
}

/** Return where the pointer is, in fractions of the image. */
function pointerPosition({ clientX, clientY }) {
  const { left, top, width, height } = element("frame").getBoundingClientRect();
  return { x: clamp((clientX - left) / width, 0, 1), y: clamp((clientY - top) / height, 0, 1) };
}

function startDrag(event) {
  if (frameCount() === 0) return;
  element("frame").setPointerCapture(event.pointerId);
  state.drag = { from: pointerPosition(event), to: pointerPosition(event) };
}

function continueDrag(event) {
  if (!state.drag) return;
  state.drag.to = pointerPosition(event);
  renderBoxes();
}

function endDrag({ shiftKey }) {
  if (!state.drag) return;
  const box = draggedBox();
  state.drag = null;
  enqueue(() => saveBox(box, shiftKey));
}

async function start() {
  state.overview = await get("videos");
  renderOverview((videoNumber) => enqueue(() => browseVideo(videoNumber)));
  await advance(0);
}

for (const [id, action] of Object.entries(BUTTON_ACTIONS)) {
  element(id).onclick = () => enqueue(action);
}
document.onkeydown = onKeyDown;
element("labels").onsubmit = onLabelsSubmit;
element("timeline").onclick = onTimelineClick;
element("frame").onpointerdown = startDrag;
element("frame").onpointermove = continueDrag;
element("frame").onpointerup = endDrag;
window.onresize = () => {
  if (state.video) render();
};
enqueue(start);
