/** What the service takes and gives. Fields are named as on the wire, and a test holds them to the OpenAPI document. */

/** `null` is a missing value. A list of numbers is an embedding. */
export type Cell = string | number | boolean | null | Date | ArrayLike<number | null>;
/** A job's values, by column. */
export type Row = Readonly<Record<string, Cell | undefined>>;
/** Late usage, by constraint. */
export type Usage = Record<string, number | null>;
export type Allowance = number | string | Record<string, number | string>;

export interface Outcome {
  reward?: number | boolean | null;
  cost?: number | boolean | null;
  usage?: Usage | null;
}

export interface Feedback extends Outcome {
  /** Whether this ends the decision, as it does by default. If not, more may follow, and the parts add up. */
  final?: boolean;
}

/** Why an action was or was not taken. */
export interface Option {
  probability: number;
  estimate: number;
  bonus: number;
  priced_usage: number;
  barred_by: string | null;
  on_trial: boolean;
  usage: Record<string, number>;
  prices: Record<string, number>;
}

export interface Decision<Action extends string = string> {
  id: string;
  /** `null` if the job was declined. */
  action: Action | null;
  probability: number;
  /** The account whose hard limit was in the way. */
  declined_by?: string | null;
  /** The other actions that fit, best first. */
  ranking?: Action[];
  explanation?: Record<Action, Option> | null;
}

export interface Recorded<Action extends string = string> extends Omit<Decision<Action>, "probability"> {
  probability: number | null;
  /** What the policy would have chosen. */
  suggested: Action | null;
  suggested_usage: Record<string, number>;
}

export interface PastDecision<Action extends string = string> {
  id: string;
  /** Seconds since 1970. */
  time: number;
  /** The columns that the policy reads, or `null` if they are no longer kept. */
  row: Record<string, string | number | boolean | object | null> | null;
  action: Action | null;
  probability: number | null;
  state: "declined" | "pending" | "settled" | "ended" | "cancelled" | "expired";
  usage: Record<string, number>;
  reward: number | null;
  cost: number | null;
  is_record: boolean;
  suggested: Action | null;
}

/** By column, its next values. `null` leaves one to the policy's own forecast. For a domain, each is a list. */
export type Ahead = Readonly<Record<string, ArrayLike<number | null | ArrayLike<number | null>>>>;

/** Why an allocation is what it is. */
export interface Explanation {
  prices: Record<string, number>;
  marginal_cost: Record<string, number> | number[] | null;
  priced_usage: Record<string, number> | number[] | null;
  /** The accounts whose hard limits moved the policy's choice. */
  moved_by: string[];
}

export interface Allocation<Amounts = Record<string, number>> {
  id: string;
  allocation: Amounts;
  explanation?: Explanation;
}

export interface Account {
  allowance: number;
  used: number;
  held: number;
  balance: number;
  price: number;
  shortfall: number;
  worst_shortfall: number;
  peak_backlog: number;
  breaches: number;
  overruns: number;
  unreported: number;
}

export interface Status {
  name: string;
  rounds: number;
  pending: number;
  /** Accounts by name. Of over 1,000 keys, only those nearest their limits. */
  constraints: Record<string, Account>;
  /** The actions that have got worse, and by how much in reward or cost a job. */
  alarms: Record<string, number>;
}
