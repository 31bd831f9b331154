export { type BigKeysOptions, type BigKeysReport, findBigKeys } from './big-keys.js';
export { deleteKeys, type DeleteOptions, type DeletePlan, type DeleteResult } from './delete-keys.js';
export { diagnose, type DiagnoseOptions, type Diagnosis, type NodeDiagnosis } from './doctor/diagnose.js';
export type { Check, Effect, Finding, Severity, Use } from './doctor/finding.js';
export { escapeKey, unescapeKey } from './escape.js';
export type { PaceOptions, Progress } from './pace.js';
export type { DeleteMethod } from './remover.js';
export type { KeySize, Totals } from './tally.js';
