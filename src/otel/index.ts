import { type MeterProvider, metrics, trace, type TracerProvider } from '@opentelemetry/api';
import * as v from 'valibot';
import type { Cachewall } from '../cachewall.js';
import { parseOptions } from '../common/options.js';
import { loadTracer } from './loads.js';
import { observeStats } from './stats.js';

export interface InstrumentOptions {
  /** Default: the global one, which must be registered first. */
  meterProvider?: MeterProvider;
  /** Default: the global one. */
  tracerProvider?: TracerProvider;
}

const SCOPE = 'cachewall';

const provider = (method: string): v.GenericSchema =>
  v.optional(v.custom((given) => method in Object(given), `must have a ${method} method`));
const optionsSchema = v.strictObject({ meterProvider: provider('getMeter'), tracerProvider: provider('getTracer') });

/** Publishes a wall's metrics and a span for each load. Call it once per wall. Hits cost nothing more. */
export function instrument(wall: Cachewall, options: InstrumentOptions = {}): void {
  parseOptions(optionsSchema, options, 'instrument');
  const meter = (options.meterProvider ?? metrics).getMeter(SCOPE);
  observeStats(meter, () => wall.stats());
  wall.wrapLoads(loadTracer((options.tracerProvider ?? trace).getTracer(SCOPE), meter));
}
