"use strict";
// Elements, numbers and times. Text only ever enters the page as a text node or as an attribute's value.

const SVG_TAGS = new Set(["svg", "rect", "line", "polyline", "title"]);

/** `make("p.faint", {title: "…"}, "text", child)`. A child that is null or false is left out. */
function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.some(Boolean)) element.classList.add(...classes.filter(Boolean));
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node || typeof child === "string") element.append(child);
    else if (child) for (const [name, value] of Object.entries(child)) element.setAttribute(name, value);
  }
  return element;
}

function styled(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
  return element;
}

/** Children that have not changed stay, so that a selection or a tooltip survives a refresh. */
function fill(parent, ...children) {
  const fresh = [...make("div", children).childNodes], old = [...parent.childNodes];
  fresh.forEach((child, i) => {
    if (!old[i]) parent.append(child);
    else if (!old[i].isEqualNode(child)) old[i].replaceWith(child);
  });
  old.slice(fresh.length).forEach(child => child.remove());
}

const named = name => make("bdi", name);
const sum = numbers => numbers.reduce((total, each) => total + each, 0);
const formatter = options => new Intl.NumberFormat("en", options).format;
const count = formatter({ maximumFractionDigits: 0 });
const brief = formatter({ maximumSignificantDigits: 3, notation: "compact" });
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const [cents, digits] = [{ maximumFractionDigits: 2 }, { maximumSignificantDigits: 3 }].map(formatter);

/** A bill of 0.00002 keeps its digits. */
function amount(number) {
  const size = Math.abs(number);
  if (size === 0) return "0";
  if (size < 1e-7 || size >= 1e15) return number.toExponential(2);
  return size < 1 ? digits(number) : cents(number);
}

const wholeCents = formatter({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
const capital = word => word[0].toUpperCase() + word.slice(1);
const inDollars = figure => number => `${number < 0 ? "-" : ""}$${figure(Math.abs(number))}`;
const dollars = inDollars(size => (size < 1e15 && (size >= 1 || /^0\.\d$/.test(amount(size))) ? wholeCents(size) : amount(size)));

/** A policy's own words. The operator of a gateway has requests, models and dollars. */
function termsOf({ in_dollars, goal }) {
  const isGateway = in_dollars.length > 0, isMoney = constraint => in_dollars.includes(constraint);
  const [job, action] = isGateway ? ["request", "model"] : ["job", "action"];
  return {
    isGateway, isMoney, job, action, Jobs: `${capital(job)}s`, Action: capital(action),
    goal: isGateway ? "rating" : goal,
    amountOf: constraint => (isMoney(constraint) ? dollars : amount),
  };
}

/** It is 0% or 100% only if that is exact. */
function percent(part, whole) {
  const share = whole ? 100 * part / whole : 0;
  if (share > 0 && share < 1) return "<1%";
  return share > 99 && share < 100 ? ">99%" : `${count(share)}%`;
}

function duration(seconds) {
  if (seconds < 90) return `${count(Math.max(seconds, 1))} s`;
  if (seconds < 90 * 60) return `${count(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${count(seconds / 3600)} h` : `${count(seconds / 86400)} days`;
}

const clock = options => {
  const format = new Intl.DateTimeFormat("en-GB", options).format;
  return seconds => (Math.abs(seconds) < 8e12 ? format(1000 * seconds) : "");
};
const timeOfDay = clock({ hour: "2-digit", minute: "2-digit" });
const moment = clock({ day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });
const utcDay = clock({ day: "numeric", month: "short", timeZone: "UTC" });

function meanWithInterval({ mean, interval }) {
  if (mean === null) return make("span.faint", "none yet");
  return [amount(mean), make("small", interval ? `${amount(interval[0])} to ${amount(interval[1])}` : "no interval yet")];
}
