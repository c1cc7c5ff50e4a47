// The page: a section for each policy, asked for again and again, and marked as stale when no answer comes.

const EVERY_MS = 2000, STALE_AFTER_MS = 5000, GIVE_UP_MS = 15000, TYPING_MS = 120;
const byId = id => document.getElementById(id);
const views = new Map();
let token = "", timer, latest = 0, shownAt = null, trouble = null;
const openedAt = Date.now();

class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

async function get(path, query) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { headers, cache: "no-store", signal: AbortSignal.timeout(GIVE_UP_MS) });
  // Without prototypes, an action may be called "constructor".
  const body = JSON.parse(await response.text(), (_, value) =>
    (value && typeof value === "object" && !Array.isArray(value) ? Object.setPrototypeOf(value, null) : value));
  if (!response.ok) throw new Refusal(response.status, body.detail);
  return body;
}

const shapeOf = policy => JSON.stringify([policy.name, policy.kind, policy.keyed, policy.in_dollars, policy.goal]);

class PolicyView {
  constructor(policy) {
    const dispatches = policy.kind === "dispatch", terms = this.terms = termsOf(policy);
    this.path = `v1/policies/${encodeURIComponent(policy.name)}`;
    this.budgets = [...Object.entries(policy.keyed), [""]].map(([constraint, column]) => new BudgetsCard(constraint, column, dispatches, terms));
    this.shadow = new ShadowCard(policy.keyed, terms);
    this.activity = dispatches ? new ActionsCard(terms) : new RoundsCard();
    this.summary = make("div");
    const cards = [...this.budgets, this.shadow, this.activity].map(card => card.element);
    this.element = make("section", { "aria-label": policy.name }, make("h2", named(policy.name)), this.summary, cards);
  }

  /** Returns the function that shows what has been loaded. */
  async load(policy, span) {
    const tables = [...this.budgets.map(card => card.table), ...(policy.shadow ? this.shadow.tables : [])];
    const pages = await Promise.all(tables.map(each => each.load(this.path)));
    return () => this.show(policy, span, pages);
  }

  show(policy, span, pages) {
    const { isGateway, job, Jobs, action } = this.terms;
    const colours = actionColours(policy), refusing = Object.entries(policy.refusing).sort(([, a], [, b]) => b - a);
    const causes = refusing.slice(0, 5).map(([account, jobs], i) => [i ? ", " : "", `${count(jobs)} `, account ? ["by ", named(account)] : `with no ${action} available`]);
    const worse = Object.keys(policy.alarms);
    const facts = isGateway
      ? ["LiteLLM gateway", `${plural(policy.rounds, job)} in all`, `${count(policy.pending)} in flight`]
      : [`${policy.kind}, ${policy.policy}`, `${plural(policy.rounds, "round")} in all`, `${count(policy.pending)} pending`];
    fill(
      this.summary,
      make("p.faint", facts.join(" · ")),
      refusing.length > 0 && make("p.notice.bad", `${Jobs} are being refused. In about the last 5 minutes: `, causes, refusing.length > 5 && ", and more", "."),
      worse.length > 0 && make("p.notice.bad", `${plural(worse.length, action)} ${worse.length > 1 ? "have" : "has"} got worse: `,
        worse.slice(0, 5).map((name, i) => [i ? ", " : "", named(name)]), worse.length > 5 && ", and more", "."),
      make("h4.faint", span),
      make("div.tiles", this.activity.tiles(policy)),
    );
    this.budgets.forEach((card, i) => card.show(pages[i]));
    this.shadow.element.hidden = !policy.shadow;
    if (policy.shadow) this.shadow.show(policy, colours, pages.slice(this.budgets.length));
    this.activity.show(policy, colours);
  }
}

/** Runs on a timer of its own, since a frozen service neither answers nor fails. */
function showState() {
  const age = Date.now() - (shownAt ?? openedAt), isLate = !(age >= 0 && age <= STALE_AFTER_MS);
  const complaint = trouble ?? (isLate ? "Out of date: the service is not answering" : null);
  const isStale = complaint !== null && (shownAt !== null || byId("login").hidden);
  fill(byId("state"), complaint ?? (shownAt === null ? "Connecting" : "Live"));
  fill(byId("age"), isStale && shownAt !== null && `The figures are ${duration(age / 1000)} old.`);
  document.body.className = isStale ? "stale" : complaint === null && shownAt !== null ? "live" : "";
  document.title = isStale ? "Out of date · tightrope" : "tightrope";
}

function showPolicies(overview, wanted) {
  for (const [shape, view] of views) {
    if (!wanted.includes(view)) {
      view.element.remove();
      views.delete(shape);
    }
  }
  wanted.forEach((view, i) => {
    const there = byId("policies").children[i] ?? null;
    if (there !== view.element) byId("policies").insertBefore(view.element, there);
  });
  fill(
    byId("warnings"),
    overview.unavailable.map(name => make("p.notice.bad", named(name), " cannot be loaded, so it takes no jobs and has no figures.")),
    overview.warnings.map(warning => make("p.notice.bad", `Warning: ${warning}.`)),
  );
}

function complaintAbout(error) {
  if (error.status === 401) return token ? "That token is wrong" : "The service needs its token";
  if (error.status === 403) return `Refused: ${error.message}`;
  if (error.status === 503) return "Out of date: the store is not answering";
  return error.status ? `Out of date: ${error.message}` : "Out of date: the service is not answering";
}

async function refresh() {
  const turn = ++latest, [span] = byId("span").selectedOptions;
  try {
    const overview = await get("v1/overview", { span: span.value }), answeredAt = Date.now();
    if (turn !== latest) return;
    const wanted = overview.policies.map(policy => {
      if (!views.has(shapeOf(policy))) views.set(shapeOf(policy), new PolicyView(policy));
      return views.get(shapeOf(policy));
    });
    const loaded = await Promise.all(wanted.map((view, i) => view.load(overview.policies[i], span.text)));
    if (turn !== latest) return;
    loaded.forEach(show => show());
    showPolicies(overview, wanted);
    [shownAt, trouble, byId("login").hidden] = [answeredAt, null, true];
  } catch (error) {
    if (turn !== latest) return;
    trouble = complaintAbout(error);
    if (error.status === 401 || error.status === 403) byId("login").hidden = false;
  }
  showState();
  // A tab that nobody sees asks nothing. It is stale when it is seen again, until its answer comes.
  timer = setTimeout(() => document.hidden || refresh(), EVERY_MS);
}

function refreshSoon() {
  latest++;
  clearTimeout(timer);
  timer = setTimeout(refresh, TYPING_MS);
}

byId("login").addEventListener("submit", event => {
  event.preventDefault();
  token = byId("token").value.replace(/[^!-~]/g, "");
  refreshSoon();
});
byId("span").addEventListener("change", refreshSoon);
document.addEventListener("visibilitychange", () => {
  showState();
  if (!document.hidden) refreshSoon();
});
setInterval(showState, 250);
refresh();
