// Bars and lines over time.

import { h, show, svg } from "./dom.js";
import { clock } from "./format.js";

/** @typedef {{ name: string, tone: string, values: (number | null)[] }} Series */
/** @typedef {{ series: Series[], times: number[], headline: string, remark: string, totals: string[] }} Data */

/** A step's width and the plot's height, in the units of the drawing, which is stretched to fit. */
const [STEP, HEIGHT] = [10, 100];

export class Chart {
  element = h("section", { class: "card chart" });
  #data = /** @type {Data | undefined} */ (undefined);
  /** The step that the pointer or the arrow keys have picked. */
  #picked = /** @type {number | undefined} */ (undefined);
  #title;
  #shape;
  #format;

  /** @param {string} title @param {"bars" | "lines"} shape @param {(value: number) => string} format */
  constructor(title, shape, format) {
    this.#title = title;
    this.#shape = shape;
    this.#format = format;
    Object.assign(this.element, { tabIndex: 0, ariaLabel: title });
    this.element.onpointermove = ({ clientX }) => {
      const { left = 0, width = 1 } = this.element.querySelector("svg")?.getBoundingClientRect() ?? {};
      this.#pick(Math.floor(((clientX - left) / width) * this.#steps));
    };
    this.element.onpointerleave = this.element.onblur = () => this.#pick(undefined);
    this.element.onkeydown = ({ key }) => {
      const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (move) this.#pick((this.#picked ?? this.#steps) + move);
    };
  }

  /** @param {Data} data */
  update(data) {
    this.#data = data;
    const { series, times } = data;
    const picked = this.#picked;
    const heights = times.map((_, step) => {
      const values = series.map((one) => one.values[step] ?? 0);
      return this.#shape === "bars" ? values.reduce((sum, value) => sum + value) : Math.max(...values);
    });
    const top = roundUp(Math.max(...heights));
    const legend = series.map(({ name, tone, values }, at) => {
      const value = picked === undefined ? undefined : values[picked];
      const text = value === undefined ? data.totals[at] : value === null ? "–" : this.#format(value);
      return h("li", { class: tone }, `${name} `, h("b", {}, text));
    });
    show(this.element,
      h("h2", {}, this.#title),
      h("p", { class: "headline" },
        h("strong", {}, data.headline),
        picked === undefined ? data.remark : `at ${clock(times[picked])}:`),
      h("ul", { class: "legend" }, legend),
      h("div", { class: "plot" },
        h("div", { class: "scale" }, [top, top / 2, 0].map((value) => h("span", {}, value ? this.#format(value) : "0"))),
        canvas(times.length, { role: "img", "aria-label": `${this.#title} over time` },
          [0, HEIGHT / 2, HEIGHT].map((y) => svg("path", { class: "grid", d: `M0 ${y}H${times.length * STEP}` })),
          svg("rect", { class: "picked", x: (picked ?? 0) * STEP, width: picked === undefined ? 0 : STEP, height: HEIGHT }),
          this.#shape === "bars" ? bars(series, top) : series.map((one) => line(one, top))),
        h("div", { class: "times" }, h("span", {}, clock(times[0])), h("span", {}, "now"))));
  }

  get #steps() {
    return this.#data?.times.length ?? 0;
  }

  /** @param {number | undefined} step */
  #pick(step) {
    this.#picked = step && Math.max(0, Math.min(step, this.#steps - 1));
    if (this.#data) this.update(this.#data);
  }
}

/** @param {number[]} values */
export function sparkline(values) {
  const series = [{ name: "", tone: "accent", values }];
  return canvas(values.length, { class: "sparkline", "aria-hidden": "true" }, bars(series, Math.max(1, ...values)));
}

/** @param {number} steps @param {import("./dom.js").Attributes} attributes @param {...import("./dom.js").Child} marks */
function canvas(steps, attributes, ...marks) {
  return svg("svg", { viewBox: `0 0 ${steps * STEP} ${HEIGHT}`, preserveAspectRatio: "none", ...attributes }, ...marks);
}

/** Stacked, the first series lowest. @param {Series[]} series @param {number} top */
function bars(series, top) {
  const floors = series[0].values.map(() => HEIGHT);
  return series.map(({ tone, values }) => {
    const boxes = values.map((value, step) => {
      if (!value) return "";
      const height = Math.max(1.5, (value / top) * HEIGHT);
      floors[step] -= height;
      return `M${step * STEP + 1} ${floors[step]}h${STEP - 2}v${height}h${2 - STEP}z`;
    });
    return svg("path", { class: `bars ${tone}`, d: boxes.join("") });
  });
}

/** It breaks where a step has no value, and a value on its own is a dot. @param {Series} series @param {number} top */
function line({ tone, values }, top) {
  const points = values.map((value, step) => {
    if (value === null) return "";
    const point = `${(step + 0.5) * STEP} ${HEIGHT - (value / top) * HEIGHT}`;
    return typeof values[step - 1] === "number" ? `L${point}` : `M${point}h0.01`;
  });
  return svg("path", { class: `line ${tone}`, d: points.join("") });
}

/** To a number whose half is round too. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return Math.max(2, power * ([1, 2, 4, 6, 8].find((digit) => digit * power >= value) ?? 10));
}
