// Charts of a policy's history. A series is {name, colour, at}, where `at(step)` is its value, or null.

const COLOURS = 8, REST = "var(--rest)", WIDTH = 600, HEIGHT = 100;

/** A colour for each name, and grey for the least of too many. It does not change while they all fit. */
function palette(names, weight) {
  const heaviest = new Set([...names].sort((a, b) => weight(b) - weight(a)).slice(0, COLOURS));
  const coloured = names.filter(name => heaviest.has(name));
  const of = name => (heaviest.has(name) ? `var(--c${coloured.indexOf(name)})` : REST);
  const series = valueOf => {
    const others = names.filter(name => !heaviest.has(name));
    const own = coloured.map(name => ({ name, colour: of(name), at: step => valueOf(step, name) }));
    const rest = { name: `${others.length} more`, colour: REST, at: step => sum(others.map(name => valueOf(step, name))) };
    return others.length ? [...own, rest] : own;
  };
  return { of, coloured, series };
}

const swatch = colour => styled(make("i.swatch"), { "--colour": colour });
const legend = series => make("div.row.legend", series.map(each => make("span", swatch(each.colour), named(each.name))));

function roundedUp(number) {
  if (number <= 0) return 0;
  const unit = 10 ** Math.floor(Math.log10(number));
  return unit * [1, 1.5, 2, 3, 4, 5, 6, 8, 10].find(factor => factor * unit >= number * (1 - 1e-9));
}

function chart(title, policy, values, draw, { label = brief, empty = "Nothing yet", below = null } = {}) {
  if (!values.length) return make("figure", make("figcaption", title), make("div.empty", empty));
  const low = -roundedUp(-Math.min(...values)) || 0, high = roundedUp(Math.max(...values)) || (low ? 0 : 1);
  const first = policy.total.start, steps = Math.floor((policy.time - first) / policy.step) + 1;
  const when = policy.step < 86400 ? timeOfDay : utcDay, width = WIDTH / steps;
  const place = {
    width,
    x: step => width * Math.round((step.start - first) / policy.step),
    y: value => HEIGHT * (high - value) / (high - low),
    tip: (step, series, text) => make("title", `${when(step.start)} · ${series.name}: ${text}`),
  };
  const grid = [0, HEIGHT / 2, HEIGHT].map(y => make("line.grid", { x2: WIDTH, y1: y, y2: y }));
  const svg = make("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": title });
  svg.append(...grid, ...draw(place).flat(Infinity));
  const up = make("div.up", [high, (high + low) / 2, low].map(value => make("span", label(value))));
  const along = make("div.along", [when(first), when((first + policy.time) / 2), "now"].map(text => make("span", text)));
  return make("figure", make("figcaption", title), make("div.plot", up, svg, along), below);
}

function stackedBars(title, policy, series, { text = amount, ...options } = {}) {
  const ends = [], bars = policy.history.flatMap(step => {
    const reach = { true: 0, false: 0 };
    return series.filter(each => each.at(step)).map(each => {
      const value = each.at(step), from = reach[value > 0];
      ends.push(reach[value > 0] += value);
      return { step, each, value, top: Math.max(from, from + value), bottom: Math.min(from, from + value) };
    });
  });
  const shown = series.filter(each => bars.some(bar => bar.each === each));
  return chart(title, policy, ends, ({ x, y, width, tip }) => bars.map(({ step, each, value, top, bottom }) => {
    const box = { x: x(step) + 0.08 * width, width: 0.84 * width, y: y(top), height: y(bottom) - y(top) };
    return styled(make("rect", box, tip(step, each, text(value))), { "--colour": each.colour });
  }), { below: legend(shown), ...options });
}

/** A series may have `note(step)`, which is added to a point's tooltip. */
function lines(title, policy, series, options) {
  const known = each => policy.history.filter(step => each.at(step) !== null);
  const values = series.flatMap(each => known(each).map(each.at));
  return chart(title, policy, values, ({ x, y, width, tip }) => series.map(each => {
    const points = known(each).map(step => [x(step) + width / 2, y(each.at(step)), step]);
    const dots = points.map(([x1, y1, step]) => make(
      "line.dot", { x1, y1, x2: x1, y2: y1 }, tip(step, each, amount(each.at(step)) + (each.note?.(step) ?? ""))));
    const line = make("polyline", { points: points.map(([left, top]) => `${left},${top}`).join(" ") });
    return [line, ...dots].map(mark => styled(mark, { "--colour": each.colour }));
  }), { below: series.length > 1 && legend(series.filter(each => known(each).length)), ...options });
}

/** One bar of parts {share, colour, style}. */
const meter = (parts, tone = "") => make(`div.meter.${tone}`, { "aria-hidden": true }, parts.map(({ share, colour, style = "" }) =>
  styled(make(`i.${style}`), { width: `${100 * Math.max(share, 0) || 0}%`, ...(colour && { "--colour": colour }) })));
