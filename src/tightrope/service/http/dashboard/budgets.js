// Each account in its present period.

/** From the most urgent. */
const STATES = {
  refusing: ["Refusing jobs", "bad"],
  short: ["Beyond the limit", "bad"],
  spent: ["Nothing left", "bad"],
  running_out: ["Running out", "warn"],
  refused: ["Refused earlier", "warn"],
  spending_fast: ["Spending fast", ""],
  ok: ["OK", "good"],
};

const stateName = (state, { job }) => STATES[state][0].replace("job", job);

function stateOf(account, figure, terms) {
  const label = stateName(account.state, terms), tone = STATES[account.state][1];
  const short = `${figure(account.shortfall)} ${account.kind !== "at_most" && account.left < 0 ? "short" : "over"}`;
  const isToCome = account.state === "ok" && account.kind !== "at_most" && account.left < 0 && account.per !== "round";
  const badge = isToCome ? make("span.badge", "Not met yet") : make(`span.badge.${tone}`, account.state === "short" ? short : label);
  const notes = [account.shortfall > 0 && account.state !== "short" && short, account.breaches && `breached ${count(account.breaches)}×`];
  return [badge, make("small", notes.filter(Boolean).join(", "))];
}

const keysTitle = (constraint, column) => (constraint === column ? `Each ${column}` : `${constraint}, for each ${column}`);

function limitOf({ kind, limit, per, rolling, hard }, figure) {
  const size = limit === null ? "From a column" : figure(limit);
  const period = per === "run" ? "for the run" : `per ${rolling ? "rolling " : ""}${per}`;
  return [
    kind === "at_most" ? size : `${kind.replace("_", " ")} ${size.toLowerCase()}`,
    make("small", period, !hard && kind === "at_most" && ", soft"),
  ];
}

function spentOf({ kind, spent, held, left, state, per }, figure) {
  const whole = Math.max(spent + held + (kind === "at_least" ? -left : left), spent + held);
  const parts = [{ share: spent / whole }, { share: held / whole, style: "held" }];
  return [figure(spent), meter(parts, state === "ok" ? "" : STATES[state][1]), per === "round" && make("small", "in all rounds")];
}

const periodEnd = ({ period_end }) => period_end !== null && make("small", `until ${moment(period_end)}`);

function runsOut({ runs_out, time, kind, per, rolling, limit }) {
  if (runs_out !== null) {
    return runs_out <= time ? "already" : [`in ${duration(runs_out - time)}`, make("small", moment(runs_out))];
  }
  const hasForecast = kind === "at_most" && per !== "round" && !rolling && limit !== null;
  return make("span.faint", !hasForecast ? "–" : per === "run" ? "not in this run" : "not this period");
}

const refusalsOf = ({ refused, last_refused, time }) =>
  [count(refused), last_refused !== null && make("small", `last ${duration(time - last_refused)} ago`)];

class BudgetsCard {
  /** `column` is that of the constraint's keys. The constraint "" has all the accounts that are not keys. */
  constructor(constraint, column, dispatches, terms) {
    const figure = account => terms.amountOf(constraint || account.name);
    // A gateway's other limits count requests and tokens.
    const isSpent = dispatches && (!terms.isGateway || terms.isMoney(constraint));
    const title = constraint ? keysTitle(constraint, column) : "Limits";
    this.table = new PagedTable(title, constraint, [
      { label: column ?? "Account", sort: "name", rising: true, cell: account => named(account.name) },
      { label: "State", sort: "state", style: "words.whole.unlabelled", cell: account => stateOf(account, figure(account), terms) },
      { label: "Limit", sort: "limit", cell: account => [limitOf(account, figure(account)), !constraint && periodEnd(account)] },
      { label: isSpent ? "Spent" : "Used", sort: "spent", cell: account => spentOf(account, figure(account)) },
      dispatches && { label: "Held", sort: "held", cell: account => figure(account)(account.held) },
      { label: "Left", sort: "left", rising: true, cell: account => figure(account)(account.left) },
      { label: "Runs out", sort: "runs_out", rising: true, cell: runsOut },
      dispatches && { label: "Refused", sort: "refused", cell: refusalsOf },
      !constraint && { label: "Price", cell: account => amount(account.price) },
    ].filter(Boolean), "state");
    this.terms = terms;
    this.counts = make("span");
    this.period = make("p.faint");
    this.isKeyed = Boolean(constraint);
    this.element = make("div.card", make("div.row", make("h3", named(title)), this.counts, this.table.controls), this.period, this.table.parts);
  }

  show(page) {
    const all = sum(Object.values(page.states));
    this.element.hidden = !all && !this.isKeyed;
    fill(this.counts, all > 1 && Object.entries(STATES).map(([state, [label, tone]]) =>
      state in page.states && make(`span.badge.${tone}`, `${count(page.states[state])} ${state === "ok" ? label : stateName(state, this.terms).toLowerCase()}`)));
    const end = this.isKeyed && page.accounts[0]?.period_end;
    fill(this.period, end ? `This period ends on ${moment(end)}, in ${duration(end - page.time)}.` : null);
    this.table.show(page);
  }
}
