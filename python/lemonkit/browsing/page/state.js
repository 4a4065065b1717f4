// What the review page currently shows, and questions about it. Videos and frames are numbered from 0.

export const MODES = ["uncertain", "browse", "audit", "grid", "clusters", "similar"];

export const state = {
  overview: null, // the server's list of videos and of uncertain frames
  mode: "uncertain",
  queueIndex: 0, // the position in `overview.uncertain`
  audit: null, // the server's state of the random audit
  nextClusterPage: 0, // the page of clusters that their key shows, while a page or a cluster is in view
  videoNumber: -1,
  video: null, // the server's state of that video, with one array for each column of its frames
  frame: 0,
  spanStart: null, // the frame at which the reviewer began a span
  drag: null, // the corners {from, to} of the box being drawn, in fractions of the image
  shownFrames: new Set(), // "VIDEO/FRAME" of each image that has been shown
};

/** Return whether a gallery of frames is shown: the clusters, or the frames that are like one. */
export function isInGallery() {
  return state.mode === "clusters" || state.mode === "similar";
}

/** Return the page's element with an id. */
export function element(id) {
  return document.getElementById(id);
}

/** Return a value, limited to a range. If the range is empty, `low` wins. */
export function clamp(value, low, high) {
  return Math.max(low, Math.min(value, high));
}

/** Return the number of the current video's sampled frames. It is 0 if the video was rejected before sampling. */
export function frameCount() {
  return state.video.time.length;
}

/** Return the number of the video that is `step` places after the current one in a list of lists, if there is one. */
export function neighbourIn(lists, step) {
  const list = lists.find((numbers) => numbers.includes(state.videoNumber));
  return list?.[list.indexOf(state.videoNumber) + step];
}

/** Return whether a frame of the current video will be kept once the verdicts are applied. */
export function isKept(frame) {
  const { video } = state;
  if (video.video_action === "reject") return false;
  if (video.frame_actions[frame] !== 0) return video.frame_actions[frame] > 0;
  return video.kept[frame];
}

/** Return the first and the last frame that a verdict would be on. */
export function selectedFrames() {
  const start = state.spanStart ?? state.frame;
  return [Math.min(start, state.frame), Math.max(start, state.frame)];
}

/** Record that the reviewer has seen a frame. */
export function markShown(videoNumber, frame) {
  state.shownFrames.add(`${videoNumber}/${frame}`);
}

/** Return the ranges [first, last] of the current video's frames, within these, that have not been shown. */
export function unseenRanges(first, last) {
  const ranges = [];
  for (let frame = first; frame <= last; frame++) {
    if (state.shownFrames.has(`${state.videoNumber}/${frame}`)) continue;
    const previous = ranges.at(-1);
    if (previous && previous[1] === frame - 1) {
      previous[1] = frame;
    } else {
      ranges.push([frame, frame]);
    }
  }
  return ranges;
}

/** Return the box that is being drawn, as [left, top, right, bottom]. */
export function draggedBox() {
  const { from, to } = state.drag;
  return [Math.min(from.x, to.x), Math.min(from.y, to.y), Math.max(from.x, to.x), Math.max(from.y, to.y)];
}
