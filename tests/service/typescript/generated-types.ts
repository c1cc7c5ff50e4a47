/** Compiled, never run. `schema.ts` is generated from a running service's OpenAPI document. */

import type * as client from "tightrope-client";
import type { components, operations } from "./schema.js";

type Schemas = components["schemas"];
type Body<Id extends "decide" | "learn" | "settle" | "record"> =
  operations[Id]["requestBody"]["content"]["application/json"];

export const bodies: [Body<"decide">, Body<"decide">, Body<"learn">, Body<"settle">, Body<"record">] = [
  {},
  { row: { subject: "law", words: 120, embedding: [0.5, 1], unread: { any: "thing" } } },
  { reward: 1 },
  { usage: { spend: 0.08 } },
  { action: "small" },
];
// @ts-expect-error A record needs its action.
export const noAction: Body<"record"> = {};
// @ts-expect-error A reward is a number.
export const inWords: Body<"learn"> = { reward: "good" };
// @ts-expect-error There is no such field.
export const misspelt: Body<"decide"> = { rows: [] };

export function answers(decision: Schemas["Dispatched"], status: Schemas["Status"], why: Schemas["Explanation"]) {
  // @ts-expect-error The service leaves it out unless the job was declined.
  const limit: string | null = decision.declined_by;
  const figures: (number | number[] | Record<string, number> | null)[] = [status.keys_age, why.marginal_cost];
  return [limit, figures];
}

export const metrics = (text: operations["metrics"]["responses"][200]["content"]["text/plain"]): string => text;

/** The names of the fields, in any message, that have no type. */
type Untyped<Message> = { [Field in keyof Message]-?: unknown extends Message[Field] ? Field : never }[keyof Message];
type None<Names extends never> = Names;
export type AllAreTyped = None<{ [Name in keyof Schemas]: Untyped<Schemas[Name]> }[keyof Schemas]>;

/** The client's own types promise nothing that the service does not give, and send nothing that it does not take. */
type Fits<Given extends Taken, Taken> = Given;
type Known<Own, Stated> = Exclude<keyof Own, keyof Stated>;
export type Agreement = [
  Fits<Schemas["Dispatched"], client.Decision>,
  Fits<Schemas["Allocated"], client.Allocation<Record<string, number> | number[]>>,
  Fits<Schemas["Recorded"], client.Recorded>,
  Fits<Schemas["PastDecision"], client.PastDecision>,
  Fits<Schemas["Status"], client.Status>,
  Fits<Schemas["AccountStatement"], client.Account>,
  Fits<client.Feedback, Schemas["Feedback"]>,
  Fits<client.Allowance, Schemas["Limit"]["allowance"]>,
  None<Known<client.Feedback, Schemas["Feedback"]>>,
  None<Known<client.Decision, Schemas["Dispatched"]>>,
];

export async function actions(router: client.Client<"small" | "large">): Promise<"small" | "large" | null> {
  // @ts-expect-error There is no such action.
  await router.record({}, "medium");
  return (await router.decide()).action;
}
