// Shadow mode: what was chosen and spent, beside what tightrope would have, and what the ratings can support.

const DECLINE = "", MOST_NAMED = 3;
const optionName = (action, { job }) => (action === DECLINE ? make("em", `Decline the ${job}`) : named(action));

function predicted(suggested, real, figure) {
  const change = real > 0 && suggested !== real && `${percent(Math.abs(suggested - real), real)} ${suggested < real ? "less" : "more"}`;
  return [figure(suggested), change && make("small", change)];
}

class ShadowCard {
  constructor(keyed, terms) {
    this.terms = terms;
    this.summary = make("div");
    const mix = side => ({ shadow }) => shadow && this.mix(shadow[side]);
    this.tables = Object.entries(keyed).filter(([constraint]) => this.isSpending(constraint)).map(([constraint, column]) => new PagedTable(`${keysTitle(constraint, column)} in shadow mode`, constraint, [
      { label: column, sort: "name", rising: true, cell: account => named(account.name) },
      { label: terms.Jobs, sort: "shadow_jobs", cell: ({ shadow }) => count(sum(Object.values(shadow?.chosen ?? {}))) },
      { label: "Spent", sort: "shadow_usage", cell: ({ shadow }) => shadow && terms.amountOf(constraint)(shadow.usage) },
      { label: "Would have spent", sort: "suggested_usage", cell: ({ shadow }) => shadow && predicted(shadow.suggested_usage, shadow.usage, terms.amountOf(constraint)) },
      { label: "Chosen", style: "words.whole", cell: mix("chosen") },
      { label: "Would have chosen", style: "words.whole", cell: mix("suggested") },
    ], "shadow_usage"));
    const byKey = this.tables.map(each => {
      const { constraint } = each.query;
      return [make("div.row.keys", make("h4", named(keysTitle(constraint, keyed[constraint]))), each.controls), each.parts];
    });
    this.element = make("div.card.shadow", make("h3", "Shadow mode"), this.summary, byKey);
  }

  /** Using less of a provider's rate limit saves nothing. */
  isSpending(constraint) {
    return !this.terms.isGateway || this.terms.isMoney(constraint);
  }

  mix(jobs) {
    const all = sum(Object.values(jobs)), parts = Object.entries(jobs).sort(([, a], [, b]) => b - a);
    const colourOf = action => (action === DECLINE ? "var(--bad)" : this.colours.of(action));
    return [
      meter(parts.map(([action, number]) => ({ share: number / all, colour: colourOf(action) }))),
      parts.filter(([action], i) => i < MOST_NAMED || action === DECLINE).map(([action, number]) =>
        make("small", swatch(colourOf(action)), optionName(action, this.terms), ` ${percent(number, all)}`)),
    ];
  }

  show({ shadow }, colours, pages) {
    const { isGateway, job, Action, goal, amountOf } = this.terms;
    this.colours = colours;
    pages.forEach((page, i) => this.tables[i].show(page));
    const { total, agreed, chosen, suggested } = shadow, declined = suggested[DECLINE];
    const share = side => action => [count(side[action]?.jobs ?? 0), make("small", percent(side[action]?.jobs ?? 0, total.jobs))];
    const actions = [...new Set([...Object.keys(chosen), ...Object.keys(suggested)])]
      .sort((a, b) => (a === DECLINE) - (b === DECLINE) || (chosen[b]?.jobs ?? 0) - (chosen[a]?.jobs ?? 0));
    const used = (sums, side, name) => sums[side][name] ?? 0;
    const shown = (sums, side, name) => amountOf(name)(used(sums, side, name));
    fill(
      this.summary,
      make("p.faint", `${plural(total.jobs, job)} that ${isGateway ? "LiteLLM routed" : "you routed yourself"}, from ${moment(shadow.first)} to ${moment(shadow.last)}.`),
      make("p", `tightrope would have made the same choice for ${count(agreed.jobs)} of them (${percent(agreed.jobs, total.jobs)}).`,
        declined && make("b", ` It would have declined ${count(declined.jobs)} (${percent(declined.jobs, total.jobs)}), which count as spending nothing.`)),
      make("div.halves",
        make("div", make("h4", "Choices"), table([
          { label: Action, cell: action => [action !== DECLINE && swatch(colours.of(action)), optionName(action, this.terms)] },
          { label: "Chosen", cell: share(chosen) },
          { label: "Suggested", cell: share(suggested) },
          { label: "Rated", cell: action => chosen[action] && count(chosen[action].ratings.count) },
          { label: `Mean ${goal} when chosen`, cell: action => chosen[action] && meanWithInterval(chosen[action].ratings) },
        ], actions)),
        make("div", make("h4", "Spending"), table([
          { label: isGateway ? "Budget" : "Limit", cell: named },
          { label: "Spent", cell: name => shown(total, "usage", name) },
          { label: "Would have spent", cell: name => predicted(used(total, "suggested_usage", name), used(total, "usage", name), amountOf(name)) },
          {
            label: "Where both agreed",
            cell: name => [`${shown(agreed, "usage", name)} spent`, make("small", `${shown(agreed, "suggested_usage", name)} predicted`)],
          },
        ], Object.keys({ ...total.usage, ...total.suggested_usage }).filter(name => this.isSpending(name))))),
      make("div.halves", whatIsKnown(shadow, this.terms), whatIsNotKnown(shadow, this.terms)),
    );
  }
}

function meanInWords({ count: rated, mean, interval }, goal) {
  const doubt = interval ? `95% interval ${amount(interval[0])} to ${amount(interval[1])}` : "no interval yet";
  return `a mean ${goal} of ${amount(mean)} (${doubt}; ${count(rated)} rated)`;
}

const ownChoices = ({ isGateway }) => (isGateway ? "LiteLLM's choices" : "your own choices");

function whatIsKnown({ total, agreed }, terms) {
  const rated = total.ratings.count, { job, goal } = terms;
  const facts = !rated ? [`No ${job} is rated yet, so nothing can be said about quality.`] : [
    `${count(rated)} of the ${plural(total.jobs, job)} (${percent(rated, total.jobs)}) ${rated === 1 ? "is" : "are"} rated so far. More ratings may still come.`,
    `${capital(ownChoices(terms))} have ${meanInWords(total.ratings, goal)}.`,
    agreed.ratings.count ? `The ${job}s where both agreed have ${meanInWords(agreed.ratings, goal)}.` : `No ${job} where both agreed is rated yet.`,
  ];
  return make("div", make("h4", "What can be said about quality"), make("ul", facts.map(fact => make("li", fact))));
}

function whatIsNotKnown({ total, agreed, suggested }, terms) {
  const unseen = total.jobs - agreed.jobs - (suggested[DECLINE]?.jobs ?? 0), { job, action } = terms;
  return make("div", make("h4", "What cannot"), make("ul", [
    unseen > 0 && `For ${plural(unseen, job)}, tightrope would have chosen another ${action}. Those answers were never generated, so nothing is known of their quality.`,
    `The means are over different ${job}s, and rated ${job}s may not be typical. They do not show that one ${action}, or tightrope, does better.`,
    `What it would have spent is a prediction, and a guess for any ${action} that has had few bills.`,
    `Each suggestion was made against the balances that ${ownChoices(terms)} left. Had tightrope routed all along, they would have been different.`,
  ].filter(Boolean).map(doubt => make("li", doubt))));
}
