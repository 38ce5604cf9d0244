// Pan and zoom, by pointer, wheel and keyboard.

/** @import { Box, Point, Size } from "./layout.js" */

const MIN_SCALE = 0.08;
const MAX_SCALE = 2;
/** Below this scale a card shows only its name, in larger type. */
const FAR_SCALE = 0.6;
const MARGIN = 36;
const KEY_STEP = 80;
const DRAG_THRESHOLD = 4;
export const ZOOM_STEP = 1.3;

export class Viewport {
  #x = 0;
  #y = 0;
  #scale = 1;
  /** @type {Size} */
  #content = { width: 0, height: 0 };
  /** The view keeps fitting its content until the user moves it. */
  #fitting = true;
  #frame;
  #world;

  /** @param {HTMLElement} frame @param {HTMLElement} world what moves within the frame */
  constructor(frame, world) {
    this.#frame = frame;
    this.#world = world;
    frame.addEventListener("pointerdown", (event) => this.#drag(event));
    frame.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    frame.addEventListener("keydown", (event) => this.#key(event));
  }

  /** Call when the content or the frame has another size. @param {Size} content */
  resize(content = this.#content) {
    this.#content = content;
    if (this.#fitting) this.fit();
  }

  fit() {
    const { clientWidth, clientHeight } = this.#frame;
    const { width, height } = this.#content;
    const scale = Math.min(
      (clientWidth - 2 * MARGIN) / width,
      (clientHeight - 2 * MARGIN) / height,
    );
    this.#scale = Math.max(MIN_SCALE, Math.min(scale, 1));
    this.#centre({ x: 0, y: 0, width, height });
    this.#fitting = true;
  }

  /** Brings a box into view at a readable size, unless it is so already. @param {Box} box */
  reveal(box) {
    const [left, top] = [this.#x + box.x * this.#scale, this.#y + box.y * this.#scale];
    const inside =
      left >= 0 &&
      top >= 0 &&
      left + box.width * this.#scale <= this.#frame.clientWidth &&
      top + box.height * this.#scale <= this.#frame.clientHeight;
    if (inside && this.#scale >= FAR_SCALE) return;
    this.#scale = Math.max(this.#scale, 0.85);
    this.#centre(box);
    this.#pan(
      gapToClose(this.#x, this.#content.width * this.#scale, this.#frame.clientWidth),
      gapToClose(this.#y, this.#content.height * this.#scale, this.#frame.clientHeight),
    );
  }

  /** @param {number} factor @param {Point} around a point of the frame that stays put */
  zoom(factor, around = { x: this.#frame.clientWidth / 2, y: this.#frame.clientHeight / 2 }) {
    const scale = Math.max(MIN_SCALE, Math.min(this.#scale * factor, MAX_SCALE));
    const growth = scale / this.#scale - 1;
    this.#scale = scale;
    this.#pan((this.#x - around.x) * growth, (this.#y - around.y) * growth);
  }

  /** @param {Box} box */
  #centre({ x, y, width, height }) {
    this.#x = this.#frame.clientWidth / 2 - (x + width / 2) * this.#scale;
    this.#y = this.#frame.clientHeight / 2 - (y + height / 2) * this.#scale;
    this.#pan(0, 0);
  }

  /** @param {number} dx @param {number} dy */
  #pan(dx, dy) {
    this.#x += dx;
    this.#y += dy;
    this.#fitting = false;
    const [x, y] = [Math.round(this.#x), Math.round(this.#y)];
    this.#world.style.transform = `translate(${x}px, ${y}px) scale(${this.#scale})`;
    this.#world.classList.toggle("far", this.#scale < FAR_SCALE);
  }

  /** @param {PointerEvent} down */
  #drag(down) {
    if (down.button !== 0 || !down.isPrimary) return;
    const released = new AbortController();
    const options = { signal: released.signal };
    let last = down;
    /** @param {PointerEvent} event */
    const follow = (event) => {
      if (event.pointerId !== down.pointerId) return;
      const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
      if (last === down && Math.hypot(dx, dy) < DRAG_THRESHOLD) return;
      // Capturing also keeps a drag that began on a card from clicking it.
      this.#frame.setPointerCapture(event.pointerId);
      this.#pan(dx, dy);
      last = event;
    };
    addEventListener("pointermove", follow, options);
    addEventListener("pointerup", () => released.abort(), options);
    addEventListener("pointercancel", () => released.abort(), options);
  }

  /** @param {WheelEvent} event */
  #wheel(event) {
    event.preventDefault();
    const { left, top } = this.#frame.getBoundingClientRect();
    // A trackpad's pinch comes as small steps with the control key.
    const rate = event.ctrlKey ? 0.01 : 0.002;
    this.zoom(Math.exp(-event.deltaY * rate), { x: event.clientX - left, y: event.clientY - top });
  }

  /** @param {KeyboardEvent} event */
  #key(event) {
    /** @type {Record<string, () => void>} */
    const actions = {
      ArrowLeft: () => this.#pan(KEY_STEP, 0),
      ArrowRight: () => this.#pan(-KEY_STEP, 0),
      ArrowUp: () => this.#pan(0, KEY_STEP),
      ArrowDown: () => this.#pan(0, -KEY_STEP),
      "+": () => this.zoom(ZOOM_STEP),
      "=": () => this.zoom(ZOOM_STEP),
      "-": () => this.zoom(1 / ZOOM_STEP),
      0: () => this.fit(),
    };
    if (event.ctrlKey || event.metaKey || event.altKey || !actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  }
}

/**
 * How far to move along one axis so that no part of the frame is needlessly empty.
 * @param {number} start of the content
 * @param {number} length of the content
 * @param {number} room the frame's length
 */
function gapToClose(start, length, room) {
  const lowest = room - MARGIN - length;
  const wanted = lowest > MARGIN ? (room - length) / 2 : Math.max(lowest, Math.min(start, MARGIN));
  return wanted - start;
}
