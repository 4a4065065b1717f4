// The gallery: stored frames with captions, to look at and to click. It gives no verdicts.

import { frameButton } from "./grid.js";
import { element, state } from "./state.js";

/** Show the server's tiles under a title. A click on one calls `onClick` with it. */
export function showGallery(title, tiles, onClick) {
  element("gallery-title").textContent = title;
  element("gallery-tiles").replaceChildren(...tiles.map((tile) => captionedButton(tile, onClick)));
}

function captionedButton(tile, onClick) {
  const [videoNumber] = tile.position;
  const name = tile.cluster === undefined ? state.overview.videos[videoNumber].name : "";
  const caption = document.createElement("small");
  caption.textContent = [tile.caption, name].filter(Boolean).join(" · ");
  const button = frameButton(tile.position);
  button.append(caption);
  button.onclick = () => onClick(tile);
  return button;
}
