// The audit's grid: many stored frames at once, of which the reviewer marks those that the filters missed.

import { element, state } from "./state.js";

let tiles = []; // each has a frame's `position`, its `button`, and whether it `isShown`

/** Show the audit's next frames, and wait until their images have come. */
export async function showGrid() {
  tiles = state.audit.grid.map((position) => ({ position, button: tileButton(position), isShown: false }));
  element("tiles").replaceChildren(...tiles.map((tile) => tile.button));
  await Promise.allSettled(
    tiles.map(async (tile) => {
      await tile.button.firstChild.decode();
      tile.isShown = true;
    }),
  );
}

/** Return the positions of the frames that were shown, as `clean` and `missed`. */
export function gridVerdicts() {
  const verdicts = { clean: [], missed: [] };
  for (const { position, button, isShown } of tiles) {
    if (isShown) verdicts[button.ariaPressed === "true" ? "missed" : "clean"].push(position);
  }
  return verdicts;
}

/** Return a button that shows a frame as it is stored. */
export function frameButton([videoNumber, frame]) {
  const image = new Image();
  image.src = `videos/${videoNumber}/stored/${frame}`;
  image.alt = `Frame ${frame + 1} of ${state.overview.videos[videoNumber].name}`;
  const button = document.createElement("button");
  button.title = image.alt;
  button.append(image);
  return button;
}

function tileButton(position) {
  const button = frameButton(position);
  button.ariaPressed = "false";
  button.onclick = () => {
    button.ariaPressed = String(button.ariaPressed !== "true");
  };
  button.oncontextmenu = (event) => {
    event.preventDefault();
    const wasEnlarged = button.classList.contains("enlarged");
    document.querySelector(".enlarged")?.classList.remove("enlarged");
    button.classList.toggle("enlarged", !wasEnlarged);
  };
  return button;
}
