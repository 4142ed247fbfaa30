// Repeats a read, and knows how recent its last answer is.

/** A read that takes longer counts as unanswered until it ends. */
const LATE_MS = 4000;
const AFTER_FAILURE_MS = 1000;

/**
 * One read goes out at a time, so no answer overtakes another and none is put off by asking again.
 * @template T
 */
export class Poll {
  /** @type {unknown} Why the last read failed, if it did. */
  failure;
  late = false;
  /** @type {number | undefined} */
  answeredAt;
  #freshUntil = 0;
  #timer = 0;
  #reading = false;
  #again = false;
  #stopped = false;
  #read;
  #use;
  #changed;

  /**
   * @param {() => Promise<T>} read
   * @param {(answer: T) => number} use Returns the milliseconds until the next read.
   * @param {() => void} changed Called whenever what this says of its reads may have changed.
   */
  constructor(read, use, changed) {
    this.#read = read;
    this.#use = use;
    this.#changed = changed;
  }

  /** This goes by the clock, since a hidden tab or a sleeping machine runs no timers. */
  get fresh() {
    return !this.failure && !this.late && Date.now() < this.#freshUntil;
  }

  /** Reads now, or as soon as the read under way has ended. */
  async now() {
    this.#again = this.#reading;
    if (this.#reading || this.#stopped) return;
    this.#reading = true;
    this.#after(LATE_MS, () => {
      this.late = true;
    });
    let pauseMs = AFTER_FAILURE_MS;
    try {
      const answer = await this.#read();
      if (!this.#stopped) pauseMs = this.#use(answer);
      this.failure = undefined;
      this.answeredAt = Date.now();
      this.#freshUntil = this.answeredAt + pauseMs + LATE_MS;
    } catch (error) {
      this.failure = error;
    }
    if (this.#stopped) return;
    this.#reading = false;
    this.late = false;
    this.#after(this.#again ? 0 : pauseMs, () => (this.#again || !document.hidden) && this.now());
    this.#changed();
  }

  stop() {
    this.#stopped = true;
    clearTimeout(this.#timer);
  }

  /**
   * @param {number} delayMs
   * @param {() => void} then
   */
  #after(delayMs, then) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      then();
      this.#changed();
    }, delayMs);
  }
}
