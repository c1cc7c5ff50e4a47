import { ServiceError } from "./errors.js";
import type { Account, Ahead, Allocation, Allowance, Decision, Feedback, Outcome } from "./messages.js";
import type { PastDecision, Recorded, Row, Status, Usage } from "./messages.js";
import { type CallOptions, type ClientOptions, Sender } from "./sender.js";

export * from "./errors.js";
export type * from "./messages.js";
export type { CallOptions, ClientOptions };

export interface DecideOptions extends CallOptions {
  /** Whether the decision carries each action's `Option`. */
  explain?: boolean;
}

export interface RecordOptions extends DecideOptions {
  /** The chance that the action had, if that is known. */
  probability?: number;
  /** Decline the job if the action would break a hard limit. Otherwise it is booked, as a breach. */
  enforce?: boolean;
}

export interface SettleOptions extends CallOptions {
  /** Further ids that `rate` will take for the decision, such as the one that a provider gave its answer. */
  aliases?: readonly string[];
}

export interface AllocateOptions extends CallOptions {
  /** Whether the allocation carries its reasons. */
  explain?: boolean;
  /** By column, its next values, known or forecast. */
  ahead?: Ahead;
}

/** The calls that both kinds of policy have. */
class Policy {
  protected readonly sender: Sender;

  /** `url` is the service, or several replicas, which are tried in turn. */
  constructor(url: string | readonly string[], policy: string, options: ClientOptions = {}) {
    this.sender = new Sender([url].flat(), policy, options);
  }

  /** The policy's rounds and accounts. */
  async status(options: CallOptions = {}): Promise<Status> {
    return this.sender.send("GET", "", null, options);
  }

  /** One account, such as "team[search]". */
  async account(name: string, options: CallOptions = {}): Promise<Account> {
    return this.sender.send("GET", `/account?name=${encodeURIComponent(name)}`, null, options);
  }

  /** Change the allowance of a constraint or an account. For a key's account, `null` ends its override. */
  async setLimit(name: string, allowance: Allowance | null, options: CallOptions = {}): Promise<void> {
    await this.sender.send("POST", "/limits", { name, allowance }, options);
  }

  /** Add `amount` to an account's usage, in the period that has `time`. A refund is negative. */
  async correct(
    account: string,
    amount: number,
    options: CallOptions & { reason: string; time?: Date | string },
  ): Promise<void> {
    const { reason, time } = options;
    await this.sender.send("POST", "/corrections", { account, amount, reason, time }, options);
  }
}

/** One served dispatch policy. `Action` may be the union of its actions' names. */
export class Client<Action extends string = string> extends Policy {
  /** Choose an action for one job, and pay or hold its usage. */
  async decide(row: Row = {}, options: DecideOptions = {}): Promise<Decision<Action>> {
    const body = { row, explain: options.explain };
    return madeBy("dispatch", await this.sender.send<Decision<Action>>("POST", "/decisions", body, options));
  }

  /** Decide several jobs in order. If one row is bad, none is decided. */
  async decideMany(rows: readonly Row[], options: DecideOptions = {}): Promise<Decision<Action>[]> {
    type Batch = { decisions: Decision<Action>[] };
    const body = { rows, explain: options.explain };
    return (await this.sender.send<Batch>("POST", "/batch/decisions", body, options)).decisions;
  }

  /** Book an action that someone else chose. */
  async record(row: Row, action: Action, options: RecordOptions = {}): Promise<Recorded<Action>> {
    const { probability, enforce, explain } = options;
    return this.sender.send("POST", "/records", { row, action, probability, enforce, explain }, options);
  }

  /** Give a decision its bill, and leave it open for its reward. A hold that gets no usage is charged in full. */
  async settle(id: string, usage: Usage = {}, options: SettleOptions = {}): Promise<void> {
    await this.sender.send("POST", `${decision(id)}/usage`, { usage, aliases: options.aliases }, options);
  }

  /** Give a decision its whole reward or cost, under its id or an alias. It waits for a bill that is on its way. */
  async rate(id: string, rating: Pick<Outcome, "reward" | "cost">, options: CallOptions = {}): Promise<void> {
    await this.sender.send("POST", "/ratings", { ...rating, id }, options);
  }

  /** Give a decision its feedback. */
  async learn(id: string, feedback: Feedback, options: CallOptions = {}): Promise<void> {
    await this.sender.send("POST", `${decision(id)}/feedback`, feedback, options);
  }

  /** Give several decisions their feedback. If one entry is bad, none is taken. */
  async learnMany(
    feedback: readonly (Outcome & { id: string })[],
    options: CallOptions & { final?: boolean } = {},
  ): Promise<void> {
    await this.sender.send("POST", "/batch/feedback", { feedback, final: options.final }, options);
  }

  /** Take back a pending decision. */
  async cancel(id: string, options: CallOptions = {}): Promise<void> {
    await this.sender.send("DELETE", decision(id), null, options);
  }

  /** A past decision, with its feedback so far. */
  async lookUp(id: string, options: CallOptions = {}): Promise<PastDecision<Action>> {
    return this.sender.send("GET", decision(id), null, options);
  }
}

/** One served allocate policy. `Amounts` is an object by variable or, for a domain, a list. */
export class AllocateClient<Amounts = Record<string, number>> extends Policy {
  /** This round's allocation. With `known = "before"` it takes the round's row, and ends the round. */
  async decide(row: Row = {}, options: AllocateOptions = {}): Promise<Allocation<Amounts>> {
    const body = { row, explain: options.explain, ahead: options.ahead };
    return madeBy("allocate", await this.sender.send<Allocation<Amounts>>("POST", "/decisions", body, options));
  }

  /** End the round of the open decision, with the row that says what it cost and used. */
  async learn(id: string, row: Row = {}, options: CallOptions = {}): Promise<void> {
    await this.sender.send("POST", `${decision(id)}/feedback`, { row }, options);
  }
}

/** Only a decision tells which kind of policy made it. */
function madeBy<Answer extends object>(kind: "dispatch" | "allocate", answer: Answer): Answer {
  if ("allocation" in answer === (kind === "allocate")) return answer;
  throw new ServiceError(`the answer is not that of a served ${kind} policy`, 201);
}

function decision(id: string): string {
  return `/decisions/${encodeURIComponent(id)}`;
}
