// What a policy has done over the chosen span.

const MOST_ACTIONS = 50, RATINGS_A_POINT = 10;
const jobsIn = step => sum(Object.values(step.actions).map(totals => totals.jobs));
const refusedIn = step => sum(Object.values(step.refused));
const usageOf = (step, action, constraint) => step.actions[action]?.usage[constraint] ?? 0;
const tile = (label, figure, note, tone = "") => make(`div.tile.${tone}`, make("small", label), make("b", figure), make("small", note));

/** Each is {text, tone}, and is shown under the action's name. */
function noticesAbout(action, policy, { goal }) {
  if (action in policy.alarms) {
    return [{ text: `Has got worse, by about ${amount(policy.alarms[action])} in mean ${goal}`, tone: "bad" }];
  }
  return policy.actions.includes(action) ? [] : [{ text: "No longer in the problem", tone: "" }];
}

function actionColours(policy) {
  const names = [...new Set([...policy.actions, ...Object.keys(policy.total.actions)])];
  return { ...palette(names, action => policy.total.actions[action]?.jobs ?? 0), names };
}

/** Ratings are sparse, so a point also takes in the steps before it, back to the point before, until it has enough. */
function pooledRatings(history, action) {
  const pools = [];
  for (const step of history.filter(each => each.actions[action]?.ratings.count).reverse()) {
    if (!(pools.at(-1)?.rated < RATINGS_A_POINT)) pools.push({ step, rated: 0, total: 0 });
    const pool = pools.at(-1), { count: rated, mean } = step.actions[action].ratings;
    pool.rated += rated;
    pool.total += rated * mean;
  }
  if (pools.length > 1 && pools.at(-1).rated < RATINGS_A_POINT) {
    const oldest = pools.pop();
    pools.at(-1).rated += oldest.rated;
    pools.at(-1).total += oldest.total;
  }
  return new Map(pools.map(({ step, rated, total }) => [step, { rated, mean: total / rated }]));
}

class ActionsCard {
  constructor(terms) {
    this.terms = terms;
    this.choice = make("select", { "aria-label": "Usage of" });
    this.choice.addEventListener("change", refreshSoon);
    this.chooser = make("label.end", "Usage of ", this.choice);
    this.charts = make("div.halves");
    this.totals = make("div");
    this.element = make("div.card.actions", make("div.row", make("h3", `${terms.Action}s`), this.chooser), this.charts, this.totals);
  }

  /** The constraint whose usage is shown. Money comes first, and one with keys is usually money. */
  constraint(policy) {
    const used = Object.values(policy.total.actions).flatMap(totals => Object.keys(totals.usage)).sort();
    const names = [...new Set([...policy.in_dollars, ...Object.keys(policy.keyed), ...used])], chosen = this.choice.value;
    fill(this.choice, names.map(name => make("option", { value: name }, name)));
    if (names.includes(chosen)) this.choice.value = chosen;
    this.chooser.hidden = names.length < 2;
    return this.choice.value;
  }

  usage(constraint) {
    return this.terms.isMoney(constraint)
      ? { title: "Spent", column: "Spent", mean: "Mean bill", figure: dollars, axis: inDollars(brief) }
      : { title: `Usage of ${constraint}`, column: "Usage", mean: `Usage a ${this.terms.job}`, figure: amount, axis: brief };
  }

  tiles(policy) {
    const { total } = policy, jobs = jobsIn(total), refused = refusedIn(total), constraint = this.constraint(policy);
    const { isGateway, job, Jobs, goal } = this.terms, { title, figure } = this.usage(constraint);
    const ratings = Object.values(total.actions).map(totals => totals.ratings), rated = sum(ratings.map(each => each.count));
    const usage = sum(Object.keys(total.actions).map(action => usageOf(total, action, constraint)));
    return [
      tile(Jobs, count(jobs), total.declined ? `and ${count(total.declined)} declined by choice` : isGateway ? "served" : "given an action"),
      tile("Refused", count(refused), `${percent(refused, jobs + refused + total.declined)} of all`, refused ? "bad" : ""),
      tile(`Mean ${goal}`, rated ? amount(sum(ratings.map(each => each.count * each.mean)) / rated) : "–", `${count(rated)} rated`),
      constraint && tile(named(title), figure(usage), jobs ? `${figure(usage / jobs)} a ${job}` : ""),
    ].filter(Boolean);
  }

  show(policy, colours) {
    const { total } = policy, constraint = this.constraint(policy), jobs = jobsIn(total);
    const { job, Jobs, Action, action: noun, goal } = this.terms, { title, column, mean, figure, axis } = this.usage(constraint);
    const ratings = colours.coloured.map(action => {
      const points = pooledRatings(policy.history, action);
      const note = step => ` (${count(points.get(step).rated)} rated)`;
      return { name: action, colour: colours.of(action), at: step => points.get(step)?.mean ?? null, note };
    });
    const refusals = palette(Object.keys(total.refused).sort(), account => total.refused[account])
      .series((step, account) => step.refused[account] ?? 0)
      .map((each, i) => ({ ...each, name: each.name || `no ${noun} available`, colour: `color-mix(in srgb, var(--bad) ${i ? 45 : 100}%, ${each.colour})` }));
    const share = part => percent(part, 1);
    fill(
      this.charts,
      stackedBars(`Share of ${job}s`, policy, colours.series((step, action) => (step.actions[action]?.jobs ?? 0) / (jobsIn(step) || 1)),
        { label: share, text: share, empty: `No ${job}s` }),
      lines(`Mean ${goal}, by the time of the ${job}`, policy, ratings, { empty: "No ratings" }),
      constraint && stackedBars(title, policy, colours.series((step, action) => usageOf(step, action, constraint)),
        { label: axis, text: figure, empty: "No usage" }) || null,
      stackedBars(`Refused ${job}s, by the limit in the way`, policy, refusals, { empty: `No ${job} was refused` }),
    );
    const of = action => total.actions[action] ?? { jobs: 0, ratings: { count: 0, mean: null } };
    const actions = [...colours.names].sort((a, b) => of(b).jobs - of(a).jobs);
    const notices = action => noticesAbout(action, policy, this.terms).map(({ text, tone }) => make(`div.notice.${tone}`, text));
    fill(
      this.totals,
      table([
        { label: Action, cell: action => [swatch(colours.of(action)), named(action), notices(action)] },
        { label: Jobs, cell: action => count(of(action).jobs) },
        { label: "Share", cell: action => percent(of(action).jobs, jobs) },
        { label: "Rated", cell: action => count(of(action).ratings.count) },
        { label: `Mean ${goal}`, cell: action => meanWithInterval(of(action).ratings) },
        constraint && { label: column, cell: action => figure(usageOf(total, action, constraint)) },
        constraint && { label: mean, cell: action => (of(action).jobs ? figure(usageOf(total, action, constraint) / of(action).jobs) : "–") },
      ].filter(Boolean), actions.filter((action, i) => i < MOST_ACTIONS || notices(action).length)),
      actions.length > MOST_ACTIONS && make("p.faint", `The ${MOST_ACTIONS} busiest of ${count(actions.length)} ${noun}s.`),
    );
  }
}

class RoundsCard {
  constructor() {
    this.charts = make("div.halves");
    this.element = make("div.card", make("h3", "Rounds"), this.charts);
  }

  tiles({ total: { rounds, cost } }) {
    return [tile("Rounds", count(rounds), "that have ended"), tile("Cost", amount(cost), rounds ? `${amount(cost / rounds)} a round` : "")];
  }

  show(policy) {
    const { allocation } = policy.total, variables = palette(Object.keys(allocation).sort(), name => Math.abs(allocation[name]));
    const cost = { name: "cost", colour: "var(--bar)", at: step => step.cost / step.rounds };
    fill(
      this.charts,
      lines("Mean cost of a round", policy, [cost], { empty: "No rounds" }),
      variables.coloured.length > 0 &&
        stackedBars("Mean allocation", policy, variables.series((step, name) => (step.allocation[name] ?? 0) / step.rounds)),
    );
  }
}
