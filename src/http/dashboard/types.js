// The parts of the API's replies that the dashboard reads. /openapi.json describes them in full.

/**
 * @typedef {"queued" | "awaiting_approval" | "running" | "needs_attention"
 *   | "succeeded" | "skipped" | "refused" | "failed" | "cancelled"} State
 * @typedef {{kind: string, name?: string, by?: string, alert?: Alert}} Trigger
 * @typedef {{name: string | null, fingerprint: string, started_at: string, returned_after?: string}} Alert
 * @typedef {{name: string, kind: string, state: string, attempts: number, note: string | null,
 *   started_at: string, finished_at: string | null}} Step
 * @typedef {{status: string, errors: string[], warnings: string[], log: string}} Boot
 * @typedef {{server_id: string, server_name: string, run_id: string | null, state: State | null,
 *   changed: boolean, message: string | null, busy?: boolean, absence?: Absence, held_until?: string,
 *   repaired_by?: string, skipped_by?: string, stopped_by_rollout?: boolean}} Member
 * @typedef {{server_id: string, server_name: string}} ServerName
 * @typedef {"certain" | "possible"} Absence
 */

/**
 * @typedef {object} Run
 * @property {string} id
 * @property {string} action
 * @property {State} state
 * @property {string} account
 * @property {string} cloud
 * @property {string | null} server_id
 * @property {string | null} server_name
 * @property {string | null} pool
 * @property {Trigger} trigger
 * @property {Record<string, unknown>} input
 * @property {string | null} revision
 * @property {"cloud_init" | "probe" | "api" | "accepted" | null} proof
 * @property {string} message
 * @property {string[]} warnings
 * @property {string[]} evidence
 * @property {Step[]} steps
 * @property {Record<string, unknown>} output
 * @property {{message: string, percent: number | null} | null} progress
 * @property {boolean} changed
 * @property {boolean} [wipe_sent]
 * @property {boolean} [busy]
 * @property {string} [ask_again_at]
 * @property {Absence} [absence]
 * @property {string} [brief]
 * @property {string} [held_until]
 * @property {string} [retried_by]
 * @property {string} [rolled_back_by]
 * @property {string} [repaired_by]
 * @property {boolean} [halted]
 * @property {string} [question]
 * @property {boolean} [can_keep_waiting]
 * @property {string[]} [may_not_approve]
 * @property {"freeze" | "breaker" | "slot" | "lock" | "window" | "busy"} [waits_for]
 * @property {boolean} orphaned
 * @property {boolean} cancel_requested
 * @property {Member[]} members
 * @property {number} [failures]
 * @property {string | null} parent
 * @property {string | null} retry_of
 * @property {string} [rollback_of]
 * @property {string} [reason]
 * @property {boolean} [window_closed]
 * @property {{name: string, passed: boolean, output: string | null}[]} hooks
 * @property {Boot | null} boot
 * @property {{what: string, by: string, at: string}[]} decisions
 * @property {string} created_at
 * @property {string} start_by
 * @property {string | null} finished_at
 */

/**
 * @typedef {{runs: Run[], next: string | null}} RunPage
 * @typedef {{server_id: string, run_id: string, broken: boolean}} Slot
 * @typedef {{name: string, max_unavailable: number, unavailable: Slot[], waiting: number,
 *   recent_failures: number, breaker_failures: number, breaker_tripped: boolean, approval: boolean,
 *   window_open: boolean, window_opens_at: string | null, question?: string}} Pool
 * @typedef {"current" | "behind" | "unknown" | "in_doubt" | "drifted" | "gone" | "no_pool"
 *   | "changing"} Standing The last is our own.
 * @typedef {{pool: string | null, account: string, server_id: string, server_name: string, standing: Standing,
 *   reached: string | null, reached_at: string | null, wanted: string | null, behind_since: string | null,
 *   run_id: string | null, adopted_by?: string}} Server
 * @typedef {{servers: Server[], errors: {pool: string | null, message: string}[], listed_at?: string}} Status
 * @typedef {{at: string, by: string, what: string, pool: string | null, server_ids: string[],
 *   reason: string | null}} AuditEntry
 * @typedef {{name: string, pool: string, action: string, cron: string, timezone: string, next: string[],
 *   last_run_id: string | null, last_success: string | null, missed: number}} Schedule
 * @typedef {{name: string, cloud: string, allowance: {remaining: number, limit: number}}} Account
 * @typedef {{frozen: boolean, by: string | null, since: string | null, question?: string}} Freeze
 * @typedef {{name: string, wipes: boolean}} Action
 * @typedef {{name: string, role: "viewer" | "operator", pools?: string[]}} Caller
 */

/**
 * @typedef {"wipe" | "change" | "none"} Effect
 * @typedef {{name: string, before: string | null, after: string | null, changed: boolean}} DiffField
 * @typedef {{servers: ServerName[], effect: Effect, fields: DiffField[],
 *   user_data: {name: string, diff: string}[] | null, note: string | null}} DiffGroup
 * @typedef {{groups: DiffGroup[], warnings: string[]}} Diff
 */

/**
 * @typedef {object} Session
 * @property {Caller} caller
 * @property {Action[]} actions
 * @property {() => void} refresh Reads the current page again, now.
 */

/**
 * @typedef {object} View
 * @property {string} title
 * @property {HTMLElement} content
 * @property {boolean} moving Whether it is likely to change within seconds.
 */

/** @typedef {() => Promise<View>} Page Reads the API and draws. It is called again for every refresh. */

export {};
